# shellcheck shell=bash
# shellcheck disable=SC2154  # common.sh sets root, build and jobs

is_installed() {
  [[ $(dpkg-query --show --showformat '${db:Status-Status}\n' "$1" 2>/dev/null) =~ (^|$'\n')installed ]]
}

# Succeeds if commands can be run as root, asking for a password only on a terminal.
can_be_root() {
  ((EUID == 0)) && return
  command -v sudo >/dev/null && { sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }; }
}

apt_get_as_root() {
  local command=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@")
  if ((EUID == 0)); then "${command[@]}"; else sudo "${command[@]}"; fi
}

# install_packages NAME...: installs those Debian or Ubuntu packages that are missing. Where it cannot, it says so and
# goes on, since the software may come from elsewhere, such as a cluster's modules.
install_packages() {
  [[ -z ${MESHCKPT_NO_INSTALL:-} ]] && command -v apt-get >/dev/null || return 0
  local package missing=()
  for package in "$@"; do is_installed "$package" || missing+=("$package"); done
  ((${#missing[@]} > 0)) || return 0

  if ! can_be_root; then
    say "Cannot install packages as this user. If the next step fails, ask for: apt-get install ${missing[*]}"
    return 0
  fi
  say "Installing ${missing[*]}"
  apt_get_as_root update || say "Some package lists could not be updated"
  apt_get_as_root install --yes --no-install-recommends "${missing[@]}" >/dev/null ||
    say "Could not install them. If the next step fails, try: apt-get install ${missing[*]}"
}

# use_venv NAME PIP_ARGUMENT...: puts a Python environment with these packages first on the PATH. It is kept under the
# build folder, and pip runs only for arguments that it has not seen.
use_venv() {
  local venv=${MESHCKPT_VENV:-$build/venv/$1}
  shift
  if [[ ! -x $venv/bin/pip ]]; then
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3 python3-venv
    python3 -m venv "$venv"
  fi
  export VIRTUAL_ENV=$venv PATH=$venv/bin:$PATH
  if (($# > 0)) && ! grep -qsxF -- "$*" "$venv/installed.txt"; then
    say "Installing $* in $venv"
    python -m pip install --quiet --no-compile "$@"
    echo "$*" >>"$venv/installed.txt"
  fi
}

install_build_tools() {
  install_packages g++ make cmake ninja-build pkg-config libopenmpi-dev openmpi-bin libhdf5-openmpi-dev libxxhash-dev \
    libfmt-dev nlohmann-json3-dev libcli11-dev libucx-dev "$@"
  local version
  version=$(cmake --version 2>/dev/null | awk 'NR == 1 { print $3 }') || true
  printf '%s\n' 3.25 "$version" | sort --version-sort --check=quiet || use_venv cmake 'cmake>=3.25'
}

install_test_tools() {
  install_build_tools libgtest-dev librapidcheck-dev "$@"
}
