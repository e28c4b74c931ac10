"""The policy as rules: a small decision tree, distilled from it and then tuned and pruned by return."""
