"""Keeps the runs of a trial from changing the user's files. `levels.protect` is the way in."""
