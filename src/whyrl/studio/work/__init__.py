"""The slow work behind the pages. It runs in worker processes, and the server imports only `records`."""
