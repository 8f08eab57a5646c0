# shellcheck shell=bash
# The one Python environment with torch and JAX, which suites share.

frameworks=('torch==2.13.*' 'jax==0.10.*')
tools=(h5py ml_dtypes mpi4py nanobind numpy pytest safetensors scikit-build-core)

# PyPI's torch runs on a CPU too, but brings gigabytes of CUDA libraries. uv unpacks those many times faster than pip.
install_frameworks() {
  use_venv python uv
  local wanted="${frameworks[*]} ${tools[*]}"
  grep -qsxF -- "$wanted" "$VIRTUAL_ENV/installed.txt" && return
  say "Installing $wanted"
  local install=(uv pip install --quiet --system-certs "${frameworks[@]}" "${tools[@]}")
  if [[ ${MESHCKPT_TORCH:-} == pypi ]] || ! UV_HTTP_RETRIES=0 "${install[@]}" --torch-backend cpu 2>/dev/null; then
    say "Taking torch from PyPI"
    # uv does not read pip's settings, which may name a site's mirror.
    "${install[@]}" || use_venv python "${frameworks[@]}" "${tools[@]}"
  fi
  echo "$wanted" >>"$VIRTUAL_ENV/installed.txt"
}
