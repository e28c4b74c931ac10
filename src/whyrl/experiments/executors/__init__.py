"""Executors, which run a job's tasks in worker processes on this machine or on a Ray cluster."""
