#include "meshckpt/layout.hpp"

#include <algorithm>
#include <utility>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "geometry/parsing.hpp"

namespace meshckpt {

Layout::Layout(std::vector<std::vector<std::string>> dimensions) : dimensions_(std::move(dimensions)) {
  std::vector<std::string_view> used;
  for (const std::vector<std::string>& axes : dimensions_) {
    for (const std::string& axis : axes) {
      internal::check_axis_name(axis);
      if (std::find(used.begin(), used.end(), axis) != used.end()) {
        internal::fail(ErrorCode::invalid_argument, R"(axis "{}" is used twice)", axis);
      }
      used.emplace_back(axis);
    }
  }
}

Layout Layout::parse(std::string_view text) {
  std::vector<std::string_view> parts = internal::split_trimmed(text, ',');
  if (parts.back().empty()) parts.pop_back();

  std::vector<std::vector<std::string>> dimensions(parts.size());
  for (std::size_t d = 0; d < parts.size(); ++d) {
    if (parts[d] == "-" || parts[d] == "unsharded") continue;
    for (const std::string_view axis : internal::split_trimmed(parts[d], '+')) dimensions[d].emplace_back(axis);
  }
  try {
    return Layout(std::move(dimensions));
  } catch (const Error& error) {
    internal::fail(error.code(), R"(bad layout "{}": {})", internal::printable(text), error.cause());
  }
}

std::string to_string(const Layout& layout) {
  std::string text;
  for (const std::vector<std::string>& axes : layout.dimensions()) {
    if (!text.empty()) text += ", ";
    if (axes.empty()) text += '-';
    for (std::size_t i = 0; i < axes.size(); ++i) text += (i > 0 ? "+" : "") + axes[i];
  }
  return text;
}

}  // namespace meshckpt
