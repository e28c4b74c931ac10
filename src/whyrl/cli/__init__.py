"""A file per command: parse, call the API, print."""
