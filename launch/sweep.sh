#!/usr/bin/env bash
# Runs the jobs of a file, one at a time on each chip. Each line holds the arguments for one `t5x`.
#
#   launch/sweep.sh --jobs FILE [--kind gpu|tpu|cpu] [--chips N] [--logs DIR] [--dry-run]
#
# With --host I --hosts N, this machine takes its share of the jobs. Repeat the command to resume.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

jobs='' kind=gpu chips=1 host=0 hosts=1 logs=runs/logs
parse_options "jobs kind chips host hosts logs" "$@"
[[ -f $jobs ]] || fail "--jobs must name a file."
[[ $kind =~ ^(gpu|tpu|cpu)$ ]] || fail "--kind must be gpu, tpu or cpu."
[[ $chips =~ ^[1-9][0-9]*$ ]] || fail "--chips must be a positive number."

run_on_chip() {
  local chip=$1 number=0 taken=0 status=0 line environment
  case $kind in
    gpu) environment=("JAX_PLATFORMS=cuda,cpu" "CUDA_VISIBLE_DEVICES=$chip") ;;
    tpu) environment=("TPU_VISIBLE_CHIPS=$chip" "TPU_CHIPS_PER_PROCESS_BOUNDS=1,1,1" "TPU_PROCESS_BOUNDS=1,1,1"
      "TPU_PROCESS_PORT=$((8476 + chip))" "TPU_PROCESS_ADDRESSES=localhost:$((8476 + chip))" CLOUD_TPU_TASK_ID=0) ;;
    cpu) environment=(JAX_PLATFORMS=cpu) ;;
  esac
  while IFS= read -r line || [[ $line ]]; do
    number=$((number + 1)) line=${line%$'\r'}
    [[ $line =~ ^[[:space:]]*(#|$) ]] && continue
    ((taken++ % (hosts * chips) == chip * hosts + host)) || continue
    if $dry_run; then
      echo "$(quoted env "${environment[@]}") t5x $line"
    # xargs splits the line at spaces and honours its quotes, but runs nothing that it holds.
    elif xargs env "${environment[@]}" t5x <<<"$line" >>"$logs/line_$number.log" 2>&1; then
      echo "$jobs:$number finished"
    else
      echo "$jobs:$number failed; see $logs/line_$number.log" >&2
      status=1
    fi
  done <"$jobs"
  return $status
}

$dry_run || mkdir -p "$logs"
for ((chip = 0; chip < chips; chip++)); do
  run_on_chip "$chip" &
  started+=($!)
done
wait_for "${started[@]}"
