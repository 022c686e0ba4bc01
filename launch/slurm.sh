#!/usr/bin/env bash
# Submits one sharded job to Slurm, with a process for each GPU. MODEL_DIR must be on a shared disk.
#
#   launch/slurm.sh [--nodes 1] [--gpus-per-node 1] [--cpus-per-task 4] [--time 4:00:00]
#                   [--partition NAME] [--account NAME] [--dry-run] -- train --gin_file=…
#
# The job saves three minutes before its time is up. Submit it again to resume.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

nodes=1 gpus_per_node=1 cpus_per_task=4 time=4:00:00 partition='' account=''
parse_options "nodes gpus-per-node cpus-per-task time partition account" "$@"
require_t5x_arguments
run sbatch --job-name=twoiner --output=twoiner-%j.log --open-mode=append --requeue --signal=TERM@180 \
  --nodes="$nodes" --gpus-per-node="$gpus_per_node" --ntasks-per-node="${gpus_per_node##*:}" \
  --cpus-per-task="$cpus_per_task" --time="$time" \
  ${partition:+"--partition=$partition"} ${account:+"--account=$account"} \
  --wrap="$(quoted srun --kill-on-bad-exit=1 --cpus-per-task="$cpus_per_task" t5x "${t5x_arguments[@]}" --multiprocess)"
