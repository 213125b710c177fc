"""Draws the panel's stream in a terminal, for `gpuwidget top`. It formats figures, and computes none."""
