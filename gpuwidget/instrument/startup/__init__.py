"""The start-up hook. A recording puts this folder on the PYTHONPATH of the programs that start under it."""
