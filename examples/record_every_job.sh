# Source this from a batch script, or name it in BASH_ENV. The script then starts again under `gpuwidget record`.
# docs/administrators.md explains it. A job that has no GPU, no working gpuwidget or no folder runs as it is.

gpuwidget_folder="${GPUWIDGET_JOBS:-/shared/gpu-jobs}/${SLURM_JOB_USER-}"
if [ "${0##*/}" = slurm_script ] && [ "${GPUWIDGET_RECORDED_JOB-}" != "${SLURM_JOB_ID-}" ] &&
    [ -n "${SLURM_JOB_GPUS-}" ] && [ -w "$gpuwidget_folder" ] && gpuwidget --version >/dev/null 2>&1; then
    export GPUWIDGET_RECORDED_JOB="$SLURM_JOB_ID"
    exec gpuwidget record --job current --interval 10 --label "$SLURM_JOB_NAME" \
        -o "$gpuwidget_folder/job-$SLURM_JOB_ID.parquet" -- "$0" "$@"
fi
unset gpuwidget_folder
