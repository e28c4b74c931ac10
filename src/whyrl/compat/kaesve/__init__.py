"""The files and commands of kaesve/muzero."""
