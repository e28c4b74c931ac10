"""Rewrites other programs' command lines and config files into whyrl's, before they are parsed."""
