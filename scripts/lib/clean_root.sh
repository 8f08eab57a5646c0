# shellcheck shell=bash
# shellcheck disable=SC2154  # common.sh sets build
# A minimal system of this machine's Debian or Ubuntu release, with Python. It needs root.
#
# Files are copied into it, and no folder is ever bound there. What it mounts exists only in a private namespace. So
# deleting it can reach nothing else.

clean_root=$build/clean-root

# Makes it, unless an earlier run has, and empties its /work.
make_clean_root() {
  ((EUID == 0)) || die "it must run as root, for debootstrap and chroot"
  install_packages debootstrap iproute2
  if [[ ! -e $clean_root/finished ]]; then
    local origin release mirror
    # shellcheck source=/dev/null
    read -r origin release < <(source /etc/os-release && echo "${ID^} ${VERSION_CODENAME:-}")
    apt_get_as_root update || say "Some package lists could not be updated"
    # shellcheck disable=SC2016  # apt fills it in
    mirror=$(apt-get indextargets --format '$(REPO_URI)' "Origin: $origin" "Release: $release" | sed -n 1p)
    [[ -n $mirror ]] || die "apt has no source for $origin $release"

    say "Making a clean root of $origin $release in $clean_root"
    rm -rf --one-file-system "$clean_root"
    mkdir -p "$clean_root"
    local components=main
    [[ $origin != Ubuntu ]] || components+=,universe # for python3-venv
    unshare --mount debootstrap --variant=minbase --components="$components" --include=python3,python3-venv \
      "$release" "$clean_root" "$mirror" >"$clean_root.log" || die "debootstrap failed: see $clean_root.log"
    printf '%s localhost\n' 127.0.0.1 ::ffff:127.0.0.1 >"$clean_root/etc/hosts"
    # As absolute links, they would lead a tool that walks the build folder into this machine's /run.
    ln -sfn ../run "$clean_root/var/run"
    ln -sfn ../run/lock "$clean_root/var/lock"
    touch "$clean_root/finished"
  fi
  rm -rf --one-file-system "$clean_root/work"
  mkdir "$clean_root/work"
}

# in_clean_root [NAME=VALUE...] COMMAND...: runs in its /work, with none of this shell's variables and no network but
# loopback. Whatever the command leaves running ends with it.
in_clean_root() {
  # shellcheck disable=SC2016  # for the inner shell
  unshare --mount --net --uts --ipc --pid --fork --kill-child bash -ec '
    ip link set lo up
    hostname localhost
    mount -t proc proc "$0/proc"
    mount -t sysfs -o ro sysfs "$0/sys"
    mount -t tmpfs tmpfs "$0/dev/shm"
    mount -t tmpfs tmpfs "$0/tmp"
    chroot "$0" env --ignore-environment --chdir=/work HOME=/work LANG=C.UTF-8 \
      PATH=/work/venv/bin:/usr/sbin:/usr/bin PYTHONPYCACHEPREFIX=/var/cache/python "$@"
    exit' "$clean_root" "$@"
}

# Fails if any of its files or packages belongs to a compiler, MPI, HDF5 or UCX.
require_clean_root() {
  local compilers='(.*-)?(cc|c\+\+|gcc|g\+\+|clang(\+\+)?|cpp|as|ld)(-[0-9]+)?|cc1.*|nvcc'
  local programs="$compilers|mpi(cc|run|exec).*|orted|h5p?cc"
  local libraries='lib(mpi|open-pal|pmix|hdf5|uc[mpst]\b)[^/]*\.(a|so[^/]*)|(mpi|hdf5)\.h'
  local found
  found=$(
    find "$clean_root" -regextype posix-extended ! -type d \
      \( -regex ".*/(s?bin|gcc/.*)/($programs)" -o -regex ".*/($libraries)" \)
    dpkg-query --admindir "$clean_root/var/lib/dpkg" --show --showformat '${Package}\n' |
      sed -nE '/^(gcc|g\+\+|cpp|clang|binutils)(-[0-9]+)?$|openmpi|mpich|hdf5|ucx/p'
  )
  [[ -z $found ]] || die "$clean_root is not clean, so delete it. It has:"$'\n'"$found"
  say "The root has no compiler, MPI, HDF5 or UCX"
}
