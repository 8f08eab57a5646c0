#!/bin/bash
# The shared library must export what its objects define in the namespace meshckpt, except for meshckpt::internal, and
# nothing else.
#
#   exports.sh NM SHARED_LIBRARY STATIC_LIBRARY
set -euo pipefail

defined() {
  "$1" --defined-only --extern-only --format=posix "${@:2}" | awk 'NF > 2 { print $1 }' | sort -u
}

exported=$(defined "$1" --dynamic "$2")
public=$(defined "$1" "$3" | grep -E '^_Z(T[A-Z])?N[KRO]*8meshckpt' | grep -vE '^_Z(T[A-Z])?N[KRO]*8meshckpt8internal')
diff <(echo "$public") <(echo "$exported")
echo "$(wc -l <<<"$exported") symbols are exported"
