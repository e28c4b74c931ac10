"""Reading a log of a process: its cells, the role of each column, and the order of its rows."""
