"""Storage and sampling of experience, and returns computed from it."""
