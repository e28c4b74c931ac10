"""The command line. Each command has a file, whose `command` calls the API and returns what to print."""
