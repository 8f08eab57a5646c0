# shellcheck shell=bash
# shellcheck disable=SC2154  # common.sh sets root, build and jobs

# build_instrumented FOLDER FLAGS TARGET...: with Clang and unoptimised, which builds fastest.
build_instrumented() {
  install_test_tools clang libclang-rt-dev
  configure "$1" -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_BUILD_TYPE=Instrumented \
    -DCMAKE_{C,CXX}_FLAGS_INSTRUMENTED="-O0 -gline-tables-only $2" -DMESHCKPT_WERROR=OFF -DMESHCKPT_TESTS=ON \
    -DMESHCKPT_LIBFUZZER="$([[ $2 == *fuzzer* ]] && echo ON || echo OFF)" >/dev/null
  cmake --build "$1" --parallel "$jobs" --target "${@:3}"
}

address_flags="-fsanitize=address,undefined -fno-sanitize=vptr,function -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS"

# Each takes targets.
build_with_asan() { build_instrumented "$build/asan" "$address_flags" "$@"; }
build_with_tsan() { build_instrumented "$build/tsan" -fsanitize=thread "$@"; }

# Apart from the other build, since tracing every comparison slows the tests down many times.
build_fuzzer() { build_instrumented "$build/fuzzer" "$address_flags -fsanitize=fuzzer-no-link" fuzzer; }

# Sanitizers before Clang 18 crash at random where the kernel randomises addresses with 32 bits.
fixed_addresses=()
# shellcheck disable=SC2034  # for the scripts that source this
if setarch --addr-no-randomize true 2>/dev/null; then fixed_addresses=(setarch --addr-no-randomize); fi
