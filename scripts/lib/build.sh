# shellcheck shell=bash
# shellcheck disable=SC2154  # common.sh sets root, build and jobs

# Lets build folders that lie side by side share the compiler's cache.
export CCACHE_BASEDIR=${CCACHE_BASEDIR:-$root}

# configure FOLDER CMAKE_ARGUMENT...: a folder that is configured already keeps its other settings.
configure() {
  local folder=$1 defaults=() extra
  shift
  if [[ ! -f $folder/CMakeCache.txt ]]; then
    command -v ninja >/dev/null && defaults+=(-G Ninja)
    command -v ccache >/dev/null && defaults+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache)
  elif [[ ! -f $folder/build.ninja && ! -f $folder/Makefile ]]; then
    # The last attempt failed, and its cache may name the wrong libraries.
    rm "$folder/CMakeCache.txt"
    configure "$folder" "$@"
    return
  fi
  read -ra extra <<<"${MESHCKPT_CMAKE_ARGS:-}"
  cmake -S "$root" -B "$folder" --log-level=NOTICE "${defaults[@]}" "${extra[@]}" "$@"
}

# build_project [TARGET...]: installs what is missing, and builds the library and its programs into $build/bin.
build_project() {
  install_build_tools
  configure "$build"
  cmake --build "$build" --parallel "$jobs" --target "${@:-all}"
}

# build_tests [TARGET...]: the same, with the tests.
build_tests() {
  install_test_tools
  configure "$build" -DMESHCKPT_TESTS=ON
  cmake --build "$build" --parallel "$jobs" --target "${@:-all}"
}
