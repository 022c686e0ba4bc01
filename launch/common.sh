# shellcheck shell=bash
# Shared by the launchers.

dry_run=false

fail() {
  echo "error: $*" >&2
  exit 2
}

# Prints the comment at the top of the calling script.
usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
  exit "$1"
}

# Its arguments as one line that another shell reads back unchanged.
quoted() {
  local word words=()
  for word in "$@"; do
    if [[ $word =~ ^[A-Za-z0-9_./:=,@%+-]+$ ]]; then
      words+=("$word")
    else
      words+=("'${word//\'/\'\\\'\'}'")
    fi
  done
  echo "${words[*]}"
}

run() {
  if $dry_run; then quoted "$@"; else "$@"; fi
}

# Sets $NAME for each `--NAME VALUE` that the first argument lists, and $t5x_arguments to all after `--`.
parse_options() {
  local known=" $1 " option
  shift
  t5x_arguments=()
  while (($#)); do
    option=${1#--}
    case $1 in
      --) t5x_arguments=("${@:2}") && return ;;
      --dry-run) dry_run=true ;;
      -h | --help) usage 0 ;;
      --*=*) set -- "$1" "${1%%=*}" "${1#*=}" "${@:2}" ;;
      *)
        [[ $1 == --* && $known == *" $option "* ]] || fail "unknown option $1. Arguments for t5x go after --."
        (($# > 1)) || fail "$1 needs a value."
        printf -v "${option//-/_}" %s "$2"
        shift
        ;;
    esac
    shift
  done
}

require_t5x_arguments() {
  ((${#t5x_arguments[@]})) || fail "give the arguments for t5x after --, such as: -- train --gin_file=gin/quickstart.gin"
}

# Waits for all of these processes, and fails if any did.
wait_for() {
  local process status=0
  for process in "$@"; do wait "$process" || status=1; done
  return $status
}
