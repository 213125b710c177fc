#!/bin/bash
#SBATCH --job-name=train
#SBATCH --nodes=3
#SBATCH --gpus-per-node=2
#SBATCH --ntasks-per-node=2
#SBATCH --time=00:30:00

# Runs a command on every node, and records all the job's GPUs into one file:
#
#     sbatch record_job.sbatch python train.py
#
# Submit it from an environment that has gpuwidget. While it runs, gpuwidget.watch("job-ID.parquet") follows it.
# With `exec`, Slurm's signals reach gpuwidget, which seals the file at the time limit and on scancel too.
exec gpuwidget record --job current -o "job-$SLURM_JOB_ID.parquet" -- srun "$@"
