"""What the machine says: its processes, their cgroups, and Slurm's commands."""

# It is here because the user's process needs it too, and may not have psutil.
MONITOR_MARK = "GPUWIDGET_MONITOR"
"""A variable in the environment of our own processes, so that they are not counted as the user's work."""
