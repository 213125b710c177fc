"""What the machine says: its processes, their cgroups, and Slurm's commands."""
