"""Plots, pictures, videos, HTML pages and progress bars."""
