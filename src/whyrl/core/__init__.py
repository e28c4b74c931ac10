"""Records, protocols, settings, schedules and errors."""
