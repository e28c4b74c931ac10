"""Records, protocols, spaces, schedules and errors, with nothing of any one environment or algorithm."""
