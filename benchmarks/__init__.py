"""Measurements of gpuwidget's own cost. docs/performance.md has the figures and the method."""
