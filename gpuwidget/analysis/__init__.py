"""From a `Recording` to figures, findings, forecasts and comparisons, as plain data. Nothing here draws."""
