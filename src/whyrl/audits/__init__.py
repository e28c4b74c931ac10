"""The audit of a whole policy: what it does, when it fails, and how sure that is."""
