"""Reports. `summary`, `comparison` and `runs` each build a `Document`, which `text` and `html` lay out."""
