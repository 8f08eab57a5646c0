#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace meshckpt::internal {

/// A scalar of a JSON text, or the start of a container.
struct JsonItem {
  /// A `count` is a whole number from 0 to the largest int64.
  enum class Kind { object, array, string, count, null, other };

  Kind kind = Kind::other;
  std::string_view text = {};
  std::int64_t count = 0;
  /// Of any number, whatever its kind.
  double number = 0;
};

/// The keys that lead to an item. A place in an array is an empty key.
using JsonPath = std::span<const std::string>;

/// Visits every item of `json` in order. It builds no tree, so a hostile text costs little more than its own size.
/// Throws `corrupt`, with `what` as the name of the text, for bad syntax, a key used twice, or deep nesting.
void walk_json(std::string_view json, std::string_view what,
               const std::function<void(JsonPath, const JsonItem&)>& visit);

}  // namespace meshckpt::internal
