#include "geometry/parsing.hpp"

#include "base/errors.hpp"
#include "base/text.hpp"

namespace meshckpt::internal {

std::string_view trim_spaces(std::string_view text) {
  constexpr std::string_view spaces = " \t\r\n";
  const std::size_t first = text.find_first_not_of(spaces);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(spaces) + 1 - first);
}

std::vector<std::string_view> split_trimmed(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t end = text.find(separator); end != std::string_view::npos; end = text.find(separator)) {
    parts.push_back(trim_spaces(text.substr(0, end)));
    text.remove_prefix(end + 1);
  }
  parts.push_back(trim_spaces(text));
  return parts;
}

void check_axis_name(std::string_view name) {
  if (name.empty()) fail(ErrorCode::invalid_argument, "an axis name is empty");
  if (name == "-" || name == "unsharded") {
    fail(ErrorCode::invalid_argument, R"("{}" cannot name an axis: it stands alone for a dimension that is not split)",
         name);
  }
  if (name.find_first_of(" ,+") != std::string_view::npos || printable(name) != name) {
    fail(ErrorCode::invalid_argument, R"("{}" cannot name an axis: use printable text without spaces, "," or "+")",
         printable(name));
  }
}

}  // namespace meshckpt::internal
