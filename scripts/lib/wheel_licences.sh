# shellcheck shell=bash
# Puts the licences of other people's code into a wheel, from this machine's packages.

# add_licences UNPACKED_WHEEL LIBRARIES: the file LIBRARIES lists the paths that the bundled libraries came from.
# Writes a licence for each package, and INDEX.txt, which says where each library's source is.
add_licences() {
  local wheel=$1 libraries=$2 folder file name original package
  folder=$(echo "$wheel"/*.dist-info)/licenses/bundled
  mkdir -p "$folder/common-licenses"
  # shellcheck source=/dev/null
  (source /etc/os-release && echo "# Library, licence, and source package in $PRETTY_NAME") >"$folder/INDEX.txt"

  for file in "$wheel"/meshckpt.libs/*; do
    name=$(sed -E 's/-[0-9a-f]{8}\././' <<<"${file##*/}") # auditwheel has added a hash
    original=$(awk -F / -v name="$name" '$NF == name { print; exit }' "$libraries")
    package=$(package_of "$original")
    [[ -n $package ]] || die "${original:-$name} is from no package of this system, so its licence is unknown"
    add_package_licence "$folder" "${name%%.*}" "$package"
  done

  # These are compiled into the extension, wholly or in part.
  add_package_licence "$folder" CLI11 libcli11-dev
  add_package_licence "$folder" fmt libfmt-dev
  add_package_licence "$folder" nlohmann_json nlohmann-json3-dev
  add_nanobind_licences "$folder"

  # A copyright file refers to these for the full text.
  cp --dereference /usr/share/common-licenses/* "$folder/common-licenses"
}

# package_of PATH: prints nothing if it has none. dpkg may know a file of /usr/lib by its path in /lib.
package_of() {
  { dpkg-query --search "$1" "${1#/usr}" 2>/dev/null || true; } | sed -n '1s/:.*//p'
}

# add_package_licence FOLDER LIBRARY PACKAGE
add_package_licence() {
  cp "/usr/share/doc/$3/copyright" "$1/$3.txt" || die "the package $3 has no copyright file on this machine"
  dpkg-query --show --showformat "$2 $3.txt \${source:Package}=\${source:Version}\n" "$3" | sed -n 1p >>"$1/INDEX.txt"
}

# add_nanobind_licences FOLDER: nanobind is from the active environment. It contains robin-map, whose licence is the
# first comment of its header.
add_nanobind_licences() {
  local packages
  packages=$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
  cp "$packages"/nanobind-*.dist-info/licenses/LICENSE "$1/nanobind.txt"
  sed '\|\*/|q' "$packages/nanobind/ext/robin_map/include/tsl/robin_map.h" >"$1/robin-map.txt"
  printf '%s\n' "nanobind nanobind.txt PyPI:nanobind" "robin-map robin-map.txt PyPI:nanobind" >>"$1/INDEX.txt"
}
