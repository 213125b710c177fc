"""Counts the work that this process does: its steps, samples or other units."""
