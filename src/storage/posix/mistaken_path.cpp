#include "storage/posix/mistaken_path.hpp"

#include <algorithm>
#include <cctype>
#include <string_view>

#include "storage/posix/directory.hpp"

namespace meshckpt::internal {
namespace {

/// One slash is enough, since Python's pathlib makes "s3:/bucket" of "s3://bucket".
bool is_url(std::string_view text) {
  const std::size_t end = text.find(":/");
  if (end == std::string_view::npos || std::isalpha(static_cast<unsigned char>(text.front())) == 0) return false;
  return std::ranges::all_of(text.substr(0, end), [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '+' || letter == '-' || letter == '.';
  });
}

}  // namespace

std::optional<Error> mistake_in(const std::filesystem::path& path) {
  if (is_url(path.native())) {
    return Error(ErrorCode::invalid_argument,
                 "it is a URL, and object stores are not supported: give a path on a file system that all ranks share",
                 path.string());
  }
  if (path.native().starts_with('~')) {
    return Error(ErrorCode::invalid_argument,
                 "only a shell expands ~ to the home folder: give the full path (in Python, with os.path.expanduser), "
                 "or start with ./~ for a folder of that name",
                 path.string());
  }
  return std::nullopt;
}

void refuse_mistaken_path(const std::filesystem::path& path) {
  if (const auto mistake = mistake_in(path); mistake && !examine(path)) throw Error(*mistake);
}

}  // namespace meshckpt::internal
