"""Rewrites the command lines and config files of kaesve/muzero into ours, before they are parsed."""
