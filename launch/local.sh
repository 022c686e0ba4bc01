#!/usr/bin/env bash
# Runs one job on this machine's GPUs, sharded over all of them.
#
#   launch/local.sh [--gpus 0,1] [--dry-run] -- train --gin_file=gin/mit_movie.gin …
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

gpus=
parse_options gpus "$@"
require_t5x_arguments
# Naming the platform makes a missing driver an error, and not a slow run on the CPU.
run exec env JAX_PLATFORMS=cuda,cpu ${gpus:+"CUDA_VISIBLE_DEVICES=$gpus"} t5x "${t5x_arguments[@]}"
