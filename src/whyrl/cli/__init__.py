"""The command line. Each command has a file, which parses its arguments, calls the API and prints."""
