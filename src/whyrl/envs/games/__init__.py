"""Games as rules: compiled boards, OpenSpiel's, and the user's own."""
