"""Recordings: making, storing and loading them."""
