"""Samples Python's stack, to find the line that takes the time."""
