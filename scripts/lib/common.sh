# shellcheck shell=bash
# What every script starts with. Sourcing it changes nothing on the machine.
#
#   MESHCKPT_BUILD_DIR    where to build; build/ by default
#   MESHCKPT_CI           if set, long suites run a part, and a test that this machine cannot run fails
#   MESHCKPT_CMAKE_ARGS   more arguments for CMake, between spaces
#   MESHCKPT_JOBS         how many compilers to run at once
#   MESHCKPT_MPIEXEC      the launcher for suites; mpiexec by default
#   MESHCKPT_NO_INSTALL   if set, no system package is installed
#   MESHCKPT_VENV         a Python environment to use in place of those under the build folder
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
build=$(realpath -m "${MESHCKPT_BUILD_DIR:-$root/build}")

# One for each core, but no more than one for each 2 GiB of memory.
default_jobs() {
  awk -v cores="$(nproc)" '/^MemTotal/ { n = int($2 / 2^21); print (n < 1 ? 1 : n < cores ? n : cores) }' /proc/meminfo
}
jobs=${MESHCKPT_JOBS:-$(default_jobs)}

say() { echo "== $*" >&2; }

die() {
  echo "$(basename "$0"): $*" >&2
  exit 1
}

# skip_part WHAT REASON: for a part of a suite that this machine cannot run. In CI that is a failure.
skip_part() {
  [[ -z ${MESHCKPT_CI:-} ]] || die "CI must run $1, but $2"
  say "SKIPPED $1, since $2"
}

# run_mpi RANKS COMMAND...: runs on this machine, as any user and with any number of cores.
run_mpi() {
  local settings
  mapfile -t settings < <(grep -v '^#' "$root/cmake/mpi-environment.txt")
  env "${settings[@]}" "${MESHCKPT_MPIEXEC:-mpiexec}" -n "$@"
}

# on_loopback COMMAND...: for jobs whose launcher listens on every address. As root, it gives them a network of their own.
on_loopback() {
  if ((EUID == 0)); then
    install_packages iproute2
    set -- unshare --net bash -c 'ip link set lo up && exec "$@"' - "$@"
  fi
  GLOO_SOCKET_IFNAME=lo "$@"
}

# shellcheck source=scripts/lib/install.sh
source "$root/scripts/lib/install.sh"
# shellcheck source=scripts/lib/build.sh
source "$root/scripts/lib/build.sh"
