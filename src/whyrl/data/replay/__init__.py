"""The replay buffer, its storage and priorities, and returns computed from experience."""
