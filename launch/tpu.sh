#!/usr/bin/env bash
# Drives a Cloud TPU pod with gcloud.
#
#   launch/tpu.sh create  --name NAME --zone ZONE [--type v4-32] [--version tpu-ubuntu2204-base] [--spot yes]
#   launch/tpu.sh install --name NAME --zone ZONE        copies this checkout to every worker
#   launch/tpu.sh run     --name NAME --zone ZONE -- train --gin_file=… --gin.MODEL_DIR=gs://…
#   launch/tpu.sh sweep   --name NAME --zone ZONE --jobs FILE [--chips 4]       a job on each chip
#   launch/tpu.sh delete  --name NAME --zone ZONE
#
# All take --project ID and --dry-run. After a preemption, `run` and `sweep` make the pod again
# and resume, up to --retries times (10).
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

root=$(cd "$(dirname "$0")/.." && pwd)
action=${1:-}
[[ $action =~ ^(create|install|run|sweep|delete)$ ]] || usage 2
name='' zone='' project='' type=v4-32 version=tpu-ubuntu2204-base spot=no jobs='' chips=4 retries=10
parse_options "name zone project type version spot jobs chips retries" "${@:2}"
[[ $name && $zone ]] || fail "--name and --zone are required."

tpu() {
  run gcloud compute tpus tpu-vm "$@" --zone="$zone" ${project:+"--project=$project"}
}

# One field of the pod's description. A dry run gets the second argument.
describe() {
  if $dry_run; then echo "$2"; else tpu describe "$name" --format="value($1)"; fi
}

on_workers() {
  local data=${TWOINER_DATA_DIR:-}
  [[ $data == gs://* ]] || data=
  tpu ssh "$name" --worker="$1" --command="cd twoiner && . .venv/bin/activate && $(quoted env ${data:+"TWOINER_DATA_DIR=$data"} "${@:2}")"
}

create() {
  local flags=(--accelerator-type="$type" --version="$version")
  [[ $spot == no ]] || flags+=(--spot)
  tpu create "$name" "${flags[@]}"
}

install() {
  local archive
  archive=$(mktemp -d)/twoiner.tar.gz
  git -C "$root" ls-files -z --cached --others --exclude-standard | tar -C "$root" --null -T - -czf "$archive"
  tpu scp "$archive" "$name:twoiner.tar.gz" --worker=all
  rm -r "$(dirname "$archive")"
  # The image's own Python is too old, so uv brings one.
  tpu ssh "$name" --worker=all --command="mkdir -p twoiner && cd twoiner && tar -xzf ../twoiner.tar.gz &&
python3 -m pip install --user uv && python3 -m uv venv --allow-existing --python 3.12 .venv &&
python3 -m uv pip install --python .venv --constraint constraints.txt --editable '.[tpu]'"
}

delete() {
  tpu delete "$name" --quiet
}

one_job() {
  on_workers all t5x "${t5x_arguments[@]}" --multiprocess
}

sweep() {
  local host hosts started=()
  hosts=$(describe 'networkEndpoints.len()' 2) || return
  tpu scp "$jobs" "$name:twoiner/sweep.txt" --worker=all || return
  for ((host = 0; host < hosts; host++)); do
    on_workers "$host" launch/sweep.sh --jobs sweep.txt --kind tpu --chips "$chips" --host "$host" --hosts "$hosts" &
    started+=($!)
  done
  wait_for "${started[@]}"
}

# A preempted pod cannot be restarted. Its replacement is made from its own description.
through_preemptions() {
  local attempt=0 state
  until "$1"; do
    state=$(describe state READY)
    [[ $state == PREEMPTED ]] || fail "the job failed, and the pod is $state. It is still running, and billed."
    ((attempt++ < retries)) || fail "the pod was preempted $attempt times."
    echo "Preempted. Making the pod again." >&2
    type=$(describe acceleratorType '') version=$(describe runtimeVersion '') spot=yes
    delete
    until create; do
      ((attempt++ < retries)) || fail "no pod could be had. Create and install one, then repeat this command."
      sleep 60
    done
    install
  done
}

in_bucket='_DIR *= *[\\"'\'']*gs://'
case $action in
  run)
    require_t5x_arguments
    [[ ${t5x_arguments[*]} =~ $in_bucket ]] || fail "workers share no disk: pass --gin.MODEL_DIR=gs://… (or the output folder)."
    through_preemptions one_job
    ;;
  sweep)
    [[ -f $jobs ]] || fail "--jobs must name a file."
    if line=$(grep -nvEm1 "^[[:space:]]*(#|$)|$in_bucket" "$jobs"); then
      fail "$jobs:${line%%:*}: a worker's disk goes with the pod: pass --gin.MODEL_DIR=gs://…"
    fi
    through_preemptions sweep
    ;;
  *) "$action" ;;
esac
