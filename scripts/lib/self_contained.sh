# shellcheck shell=bash
# shellcheck disable=SC2154  # common.sh sets root
# Puts the libraries that a wheel links into that wheel. It needs auditwheel, patchelf and wheel on the PATH.

# shellcheck source=scripts/lib/wheel_licences.sh
source "$root/scripts/lib/wheel_licences.sh"

# make_self_contained WHEEL WORK_FOLDER: leaves the new wheel in WORK_FOLDER/finished/.
make_self_contained() {
  local wheel=$1 work=$2 plain bundled
  mkdir "$work"/{marked,finished}
  wheel unpack --dest "$work/plain" "$wheel" >/dev/null
  plain=$(echo "$work"/plain/*)
  [[ ! -e $plain/meshckpt/self_contained ]] || die "$wheel is self-contained already"
  [[ -f $plain/meshckpt/libmeshckpt_ucx.so ]] ||
    die "$wheel was built without UCX, so it could not run under torchrun: install libucx-dev, and build it again"

  linked_libraries "$plain"/meshckpt/*.so >"$work/libraries"
  # Nothing links this module, so auditwheel has to be shown it. It copies between the processes of one machine.
  cp "$(dirname "$(grep '/libucs\.so' "$work/libraries")")/ucx/libuct_cma.so.0" "$plain/meshckpt/libuct_cma.so"
  # The package then never starts MPI, whose plugins and daemons are not in the wheel.
  touch "$plain/meshckpt/self_contained"
  wheel pack --dest-dir "$work/marked" "$plain" >/dev/null

  say "Bundling the libraries"
  auditwheel repair --zip-compression-level 0 --wheel-dir "$work/repaired" "$work"/marked/*.whl &>"$work/log" ||
    die "auditwheel failed:"$'\n'"$(tail -n 20 "$work/log")"
  wheel unpack --dest "$work/bundled" "$work"/repaired/*.whl >/dev/null
  bundled=$(echo "$work"/bundled/*)
  add_licences "$bundled" "$work/libraries"
  place_ucx_module "$bundled"
  wheel pack --dest-dir "$work/finished" "$bundled" >/dev/null
}

# linked_libraries FILE...: the real path of each library that these load, directly or not.
linked_libraries() {
  local listing
  listing=$(ldd "$@")
  ! grep 'not found' <<<"$listing" >&2 || die "the wheel was built against libraries that this machine lacks"
  awk '$2 == "=>" { print $3 }' <<<"$listing" | xargs --delimiter '\n' realpath | sort --unique
}

# place_ucx_module UNPACKED_WHEEL
# libucs looks for modules with its own file's suffix: in ucx/ beside itself, and then in the system's folder. The
# system's modules would load a second UCX into the process, so the bundled one gets a suffix that they do not have.
place_ucx_module() {
  local libraries=$1/meshckpt.libs suffix=so.meshckpt old new file
  old=$(basename "$libraries"/libucs-*)
  new=${old%%.*}.$suffix
  mv "$libraries/$old" "$libraries/$new"
  patchelf --set-soname "$new" "$libraries/$new"
  for file in "$1"/meshckpt/*.so "$libraries"/*; do
    [[ $(patchelf --print-needed "$file") != *"$old"* ]] || patchelf --replace-needed "$old" "$new" "$file"
  done

  mkdir "$libraries/ucx"
  mv "$1/meshckpt/libuct_cma.so" "$libraries/ucx/libuct_cma.$suffix"
  # shellcheck disable=SC2016  # the loader fills it in
  patchelf --force-rpath --set-rpath '$ORIGIN/..' "$libraries/ucx/libuct_cma.$suffix"
}
