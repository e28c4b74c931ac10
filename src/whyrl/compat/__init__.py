"""Rewrites other programs' command lines and config files into ours, before they are parsed."""
