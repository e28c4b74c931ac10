"""Conversion between Gymnasium's spaces and the flat arrays that agents and replay buffers use."""
