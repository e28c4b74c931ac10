"""Experience, either stored in replay buffers or read from logs."""
