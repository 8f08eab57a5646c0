# shellcheck shell=bash
# shellcheck disable=SC2154  # common.sh sets build, jobs and root
# The Python environments with torch and JAX, which suites share.

frameworks=('torch==2.13.*' 'jax==0.10.*')
tools=(h5py ml_dtypes mpi4py nanobind numpy pytest safetensors scikit-build-core)

# PyPI's torch runs on a CPU too, but brings gigabytes of CUDA libraries. uv unpacks those many times faster than pip.
# install_frameworks ENVIRONMENT
install_frameworks() {
  local name=$1
  use_venv "$name" uv
  local wanted="${frameworks[*]} ${tools[*]}"
  grep -qsxF -- "$wanted" "$VIRTUAL_ENV/installed.txt" && return
  say "Installing $wanted"
  local install=(uv pip install --quiet --system-certs "${frameworks[@]}" "${tools[@]}")
  if [[ ${MESHCKPT_TORCH:-} == pypi ]] || ! UV_HTTP_RETRIES=0 "${install[@]}" --torch-backend cpu 2>/dev/null; then
    say "Taking torch from PyPI"
    # uv does not read pip's settings, which may name a site's mirror.
    "${install[@]}" || use_venv "$name" "${frameworks[@]}" "${tools[@]}"
  fi
  echo "$wanted" >>"$VIRTUAL_ENV/installed.txt"
}

# use_python_312 PIP_ARGUMENT...: `use_venv` for the environment "python3.12". If this machine has no Python of that
# version, it takes conda-forge's.
use_python_312() {
  local venv=$build/venv/python3.12 python=python3.12
  if [[ ! -x $venv/bin/pip ]]; then
    if ! "$python" -c 'import ensurepip' 2>/dev/null; then
      command -v micromamba >/dev/null || die "it needs python3.12 with its headers and venv, or micromamba"
      python=$build/conda-python3.12/bin/python3.12
      micromamba create --yes --quiet --prefix "$build/conda-python3.12" --channel conda-forge python=3.12
    fi
    "$python" -m venv "$venv"
  fi
  use_venv python3.12 "$@"
}

# build_wheel BUILD_TYPE: for the active environment, and from the source archive, so that a file which that lacks is
# noticed. The archive keeps its files' times and the build folder stays, so a second run compiles only what has changed.
# It sets `built_wheel`.
build_wheel() {
  local folder=$build/${VIRTUAL_ENV##*/}-package
  rm -rf "$folder"/{dist,source}
  mkdir -p "$folder/source"
  say "Building the source archive and the wheel"
  uv build --quiet --no-build-isolation --sdist -C sdist.reproducible=false --out-dir "$folder/dist" "$root"
  tar -xf "$folder"/dist/*.tar.gz -C "$folder/source" --strip-components 1
  local arguments=${MESHCKPT_CMAKE_ARGS:-}
  command -v ccache >/dev/null && arguments+=" -DCMAKE_CXX_COMPILER_LAUNCHER=ccache"
  CMAKE_ARGS=$arguments CMAKE_BUILD_PARALLEL_LEVEL=$jobs uv build --quiet --no-build-isolation --wheel \
    -C build-dir="$folder/{wheel_tag}" -C cmake.build-type="$1" --out-dir "$folder/dist" "$folder/source"
  built_wheel=$(echo "$folder"/dist/*.whl)
}

# Without optimisation it compiles in half the time, and these tests move little data.
install_package() {
  build_wheel None
  uv pip install --quiet --no-deps --reinstall "$built_wheel"
}

# The environment "python", with the package and all that its tests import.
install_package_to_test() {
  install_build_tools python3-dev
  install_frameworks python
  use_venv python 'equinox==0.13.*' 'grain==0.2.*' 'optax==0.2.*' 'orbax-checkpoint==0.12.*' 'tensorstore==0.1.*' \
    'torchao==0.18.*' 'torchdata==0.11.*' 'transformers==5.*'
  install_package
}

install_with_torch() { uv pip install --quiet --system-certs "${frameworks[0]}" triton "$@"; }

# The environment "trainers", with the package and the trainers whose needs would not fit the environment "python".
install_all_trainers() {
  install_build_tools python3-dev
  use_venv trainers uv
  install_with_torch "${tools[@]}" 'accelerate==1.*' 'lightning==2.6.*' 'torchtitan==0.3.*' 'transformers==5.*'
  # This Megatron still has common.pt and flattened ranges. It asks for a NumPy that is too old for the others.
  install_with_torch --no-deps 'megatron-core==0.13.*'
  install_package
}

# Goes to a new MESHCKPT_TEST_DIR outside the checkout, which ends with the script, and sets up jobs on this machine.
enter_test_folder() {
  local settings
  MESHCKPT_TEST_DIR=$(mktemp -d)
  trap 'rm -rf "$MESHCKPT_TEST_DIR"' EXIT
  cd "$MESHCKPT_TEST_DIR" || exit
  mapfile -t settings < <(grep -v '^#' "$root/cmake/mpi-environment.txt")
  export MESHCKPT_TEST_DIR OMP_NUM_THREADS=1 "${settings[@]}"
  # Otherwise every process compiles torch's modules anew.
  unset PYTHONDONTWRITEBYTECODE
}
