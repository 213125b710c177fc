"""What users see: the panel, the comparison view and the static report."""
