# shellcheck shell=bash
# shellcheck disable=SC2154  # common.sh sets root, build and jobs

# build_instrumented FOLDER FLAGS TARGET [CMAKE_ARGUMENT...]: with Clang and unoptimised, which builds fastest. The
# library keeps its own, instrumented copies of inline functions, whatever program it is loaded into.
build_instrumented() {
  install_test_tools clang libclang-rt-dev
  configure "$1" -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_BUILD_TYPE=Instrumented \
    -DCMAKE_CXX_FLAGS_INSTRUMENTED="-O0 -gline-tables-only $2" -DCMAKE_SHARED_LINKER_FLAGS=-Wl,-Bsymbolic-functions \
    -DMESHCKPT_WERROR=OFF -DMESHCKPT_EXAMPLES=OFF "${@:4}" >/dev/null
  cmake --build "$1" --parallel "$jobs" --target "$3"
}

# The library under AddressSanitizer and UBSan, and the fuzzer, in $build/asan.
build_with_asan() {
  build_instrumented "$build/asan" \
    "-fsanitize=address,undefined,fuzzer-no-link -fno-sanitize=vptr,function -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS" \
    fuzzer -DMESHCKPT_TESTS=ON -DMESHCKPT_LIBFUZZER=ON
}

build_with_tsan() {
  build_instrumented "$build/tsan" -fsanitize=thread meshckpt
}

# Sanitizers before Clang 18 crash at random where the kernel randomises addresses with 32 bits.
fixed_addresses=()
# shellcheck disable=SC2034  # for the scripts that source this
if setarch --addr-no-randomize true 2>/dev/null; then fixed_addresses=(setarch --addr-no-randomize); fi
