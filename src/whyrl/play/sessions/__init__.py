"""One game of `whyrl play` in the terminal, with a module for each kind of task."""
