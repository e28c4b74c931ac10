"""The host machine and process: cores, memory, caches, signals, the terminal and worker processes."""
