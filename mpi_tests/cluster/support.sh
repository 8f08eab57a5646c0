# shellcheck shell=bash
# What the scenarios start with. Each runs inside scripts/with-cluster, on 4 hosts, with the programs on the PATH.
set -euo pipefail
cd "$CLUSTER_SHARED"

die() { echo "$*" >&2 && exit 1; }

# on_hosts HOST,HOST... COMMAND...: one rank for each time that a host is named.
on_hosts() { mpirun --host "$1" "${@:2}" </dev/null; }

await() {
  local give_up=$((SECONDS + 200))
  until "$@"; do
    ((SECONDS < give_up)) || die "gave up waiting for: $*"
    sleep 0.1
  done
}
