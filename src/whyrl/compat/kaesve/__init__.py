"""Translates the commands and config files of kaesve/muzero."""
