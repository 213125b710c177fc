"""The processes that turn drivers' readings into a journal, and the user's handle on them.

- `client/` runs in the user's process. It starts a supervisor and reads the newest values.
- `supervisor/` is the process that writes the journal and keeps a sampler running on each node.
- `sampler/` is the process that reads the drivers.
- `remote/` starts samplers on other nodes, through Slurm or ssh.
"""
