"""A log as transitions of typed variables, with its delays, its twin sensors and its closed loops."""
