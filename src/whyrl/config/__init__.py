"""Settings, the flags of `whyrl train`, config files, and the gate through which user code is imported."""
