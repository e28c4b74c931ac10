"""Finding out about an environment before it is used: its spaces, its faults and its fingerprint."""
