#!/usr/bin/env bash
# Copies the checkout's last commit to every worker of a TPU VM or pod slice, and trains there.
#
#   launch/tpu_vm.sh TPU_NAME ZONE --config=configs/amaml.py:omniglot --workdir=runs/omniglot
#
# ANYWAY_DATA_DIR, ANYWAY_CACHE_DIR and ANYWAY_PYTHON are passed on, and name paths on the workers.
# Each worker needs the data. One without Python 3.11 or newer fetches it. The run folder is written
# by process 0, under ~/anyway_jax unless it is absolute. The same command resumes.
set -euo pipefail
if [ $# -lt 3 ]; then
  echo "usage: launch/tpu_vm.sh TPU_NAME ZONE --config=... [more arguments of main]" >&2
  exit 2
fi
name="$1" zone="$2"
shift 2

settings=
for variable in ANYWAY_DATA_DIR ANYWAY_CACHE_DIR ANYWAY_PYTHON; do
  if [ -n "${!variable:-}" ]; then settings+="$variable=$(printf '%q' "${!variable}") "; fi
done

scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
git -C "$(dirname "${BASH_SOURCE[0]}")/.." archive --prefix=anyway_jax/ --output="$scratch/anyway_jax.tar" HEAD
gcloud compute tpus tpu-vm scp "$scratch/anyway_jax.tar" "$name:" --zone="$zone" --worker=all
gcloud compute tpus tpu-vm ssh "$name" --zone="$zone" --worker=all --command="\
tar -xf anyway_jax.tar && cd anyway_jax && ${settings}launch/tpu_worker.sh $(printf '%q ' "$@")"
