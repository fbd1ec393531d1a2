#!/usr/bin/env bash
# One training job on one or many nodes. Submit it from the checkout, after `launch/run.sh --list`
# on a node with a GPU has made the environment, and `anyway-jax download` has fetched the data.
#
#   sbatch launch/slurm.sh --config=configs/amaml.py:mini_imagenet_5shot
#   sbatch --nodes=2 --ntasks-per-node=2 --gpus-per-node=2 launch/slurm.sh --config=...
#   sbatch --array=0-2 launch/slurm.sh --config=...      # one run per seed
#
# A node's GPUs are divided among its tasks. A job that is pre-empted or nears its time limit saves,
# is requeued, and resumes in the same folder: $ANYWAY_RUNS/<job id>[/seed<n>], by default under
# runs/slurm.
#
#SBATCH --job-name=anyway-jax
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@180
set -euo pipefail

# Slurm runs a copy of this file, so the checkout is found from where it was submitted.
python="${ANYWAY_VENV:-$SLURM_SUBMIT_DIR/.venv}/bin/python"
workdir="${ANYWAY_RUNS:-runs/slurm}/${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}"
arguments=(--workdir="$workdir${SLURM_ARRAY_TASK_ID:+/seed$SLURM_ARRAY_TASK_ID}" "$@")
if [ -n "${SLURM_ARRAY_TASK_ID:-}" ]; then arguments+=(--config.seed="$SLURM_ARRAY_TASK_ID"); fi
if [ "${SLURM_NTASKS:-${SLURM_JOB_NUM_NODES:-1}}" -gt 1 ]; then arguments+=(--coordinator=auto); fi

# One element of an array has the array's own id as SLURM_JOB_ID, which would address all of them.
this_job="${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"

# USR1 warns of the time limit. scancel without --batch signals the tasks, which save and stop.
out_of_time=
trap 'out_of_time=1; scancel --signal=TERM "$this_job"' USR1
# On pre-emption Slurm signals the tasks and requeues by itself; this shell must outlive the save.
trap : TERM

# In some releases of Slurm, srun does not inherit sbatch's --cpus-per-task.
export SRUN_CPUS_PER_TASK="${SLURM_CPUS_PER_TASK:-1}"
srun "$python" -m anyway_jax.main "${arguments[@]}" &
job=$!
while true; do # A trapped signal ends `wait` early.
  status=0
  wait "$job" || status=$?
  kill -0 "$job" 2>/dev/null || break
done
if [ -n "$out_of_time" ] && [ "$status" -ne 0 ]; then scontrol requeue "$this_job"; fi
exit "$status"
