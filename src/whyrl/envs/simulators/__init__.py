"""Compiled twins of Gymnasium's classic control tasks."""
