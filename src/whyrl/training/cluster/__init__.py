"""Ray clusters: connecting to one, checking its nodes, and collecting a run's experience on its actors."""
