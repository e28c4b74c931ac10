"""Starting and resuming a run: its checks, and the work before and after the training loop."""
