#pragma once

#include <concepts>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "meshckpt/value.hpp"

namespace meshckpt::internal::cli {

/// A finished piece of JSON. It is text from the start, so a report on a huge checkpoint takes no more memory than its
/// output, and integers of any size stay exact. It is all ASCII, and so safe on a terminal.
class Json {
 public:
  using Items = std::vector<Json>;
  using Members = std::vector<std::pair<std::string, Json>>;

  /// Null.
  Json() = default;
  template <std::integral T>
  Json(T number) : text_(std::same_as<T, bool> ? (number ? "true" : "false") : std::to_string(number)) {}
  /// Those that JSON lacks become "nan", "inf" and "-inf".
  Json(double number);
  Json(std::string_view text);
  Json(const std::string& text) : Json(std::string_view(text)) {}
  Json(const char* text) : Json(std::string_view(text)) {}
  template <class T>
  Json(const std::optional<T>& item) : Json(item ? Json(*item) : Json()) {}

  [[nodiscard]] static Json array(const Items& items);
  [[nodiscard]] static Json object(const Members& members);
  /// Tuples become arrays, integer keys strings, and bytes {"hex": "..."}.
  [[nodiscard]] static Json of_value(const Value& value);

  template <class Range>
  [[nodiscard]] static Json array_of(const Range& items) {
    return array(Items(items.begin(), items.end()));
  }
  template <class Map>
  [[nodiscard]] static Json object_of(const Map& members) {
    return object(Members(members.begin(), members.end()));
  }

  [[nodiscard]] const std::string& text() const noexcept { return text_; }

 private:
  static Json verbatim(std::string text);

  std::string text_ = "null";
};

}  // namespace meshckpt::internal::cli
