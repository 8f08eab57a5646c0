#include "storage/format/format.hpp"

#include <algorithm>
#include <bit>

#include "base/errors.hpp"
#include "storage/posix/file.hpp"

namespace meshckpt::internal::format {
namespace {

static_assert(std::endian::native == std::endian::little, "tensor bytes are stored as they are in memory");

/// HDF5's own tools walk groups by recursion.
constexpr int max_group_depth = 64;

bool fits_hdf5(std::string_view name) {
  if (name.starts_with('%') || name.find('\0') != std::string_view::npos) return false;
  for (int depth = 0; depth < max_group_depth; ++depth) {
    const std::size_t slash = name.find('/');
    const std::string_view link = name.substr(0, slash);
    if (link.empty() || link == "." || link == "..") return false;
    if (slash == std::string_view::npos) return true;
    name.remove_prefix(slash + 1);
  }
  return false;
}

bool is_also_a_group(std::string_view name, std::span<const std::string_view> names) {
  const std::string prefix = std::string(name) + '/';
  const auto next = std::lower_bound(names.begin(), names.end(), prefix);
  return next != names.end() && next->starts_with(prefix);
}

std::string escaped_link(std::string_view name) {
  std::string link = "%";
  for (const char c : name) {
    if (c == '%' || c == '/' || c == '\0') {
      link += fmt::format("%{:02X}", static_cast<int>(c));
    } else {
      link += c;
    }
  }
  return link;
}

}  // namespace

std::string file_name(std::size_t file) {
  return file == 0 ? main_file : fmt::format("part-{:04}.h5", file);
}

bool is_file_name(std::string_view name) {
  constexpr std::string_view prefix = "part-";
  if (name == main_file) return true;
  const std::size_t digits_end = name.find_first_not_of("0123456789", prefix.size());
  return name.starts_with(prefix) && digits_end > prefix.size() && digits_end != std::string_view::npos &&
         name.substr(digits_end) == ".h5";
}

bool has_stamp(const std::filesystem::path& file) {
  try {
    return File::open_to_read(file).read_text(stamp_offset, std::ssize(stamp)) == stamp;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::io || error.code() == ErrorCode::permission_denied) throw;
    return false;
  }
}

std::vector<std::string> dataset_paths(std::span<const std::string_view> names) {
  std::vector<std::string> paths;
  paths.reserve(names.size());
  for (const std::string_view name : names) {
    const bool plain = fits_hdf5(name) && !is_also_a_group(name, names);
    paths.push_back(plain ? plain_dataset_path(name) : plain_dataset_path(escaped_link(name)));
  }
  return paths;
}

}  // namespace meshckpt::internal::format
