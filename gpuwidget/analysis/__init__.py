"""Plain functions over a `Recording`. No widgets."""
