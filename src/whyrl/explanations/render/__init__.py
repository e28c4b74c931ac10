"""Turns the typed answers into sentences, JSON, pictures and pages."""
