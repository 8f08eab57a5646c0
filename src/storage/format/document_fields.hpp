#pragma once

#include <cstdint>
#include <limits>
#include <nlohmann/json.hpp>
#include <string_view>
#include <utility>

#include "base/errors.hpp"
#include "base/text.hpp"

/// Checked access to the fields of the index and the manifest.
namespace meshckpt::internal::document {

using Json = nlohmann::json;

inline constexpr std::int64_t max_stored_offset = std::int64_t{1} << 60;

inline void require(bool holds, std::string_view what) {
  if (!holds) fail(ErrorCode::corrupt, "{}", what);
}

/// JSON libraries convert fractions and huge numbers silently.
inline std::int64_t integer_in(const Json& number, std::int64_t least, std::int64_t most) {
  const bool is_huge = number.is_number_unsigned() && !std::in_range<std::int64_t>(number.get<std::uint64_t>());
  require(number.is_number_integer() && !is_huge, "a number is not a 64-bit integer");
  const auto value = number.get<std::int64_t>();
  require(value >= least && value <= most, "a number is out of range");
  return value;
}

inline std::int64_t any_integer(const Json& number) {
  return integer_in(number, std::numeric_limits<std::int64_t>::min(), std::numeric_limits<std::int64_t>::max());
}

inline std::int64_t offset_or_size(const Json& number) {
  return integer_in(number, 0, max_stored_offset);
}

inline Json::array_t& array_at(Json& object, const char* key) {
  return object.at(key).get_ref<Json::array_t&>();
}

inline const Json::object_t& object_at(const Json& object, const char* key) {
  return object.at(key).get_ref<const Json::object_t&>();
}

/// Runs `read` on the text, and turns every kind of complaint into `corrupt`.
template <class Read>
auto parse(std::string_view what, std::string_view text, Read read) {
  try {
    return read(text);
  } catch (const Json::exception& error) {
    fail(ErrorCode::corrupt, "the {} is malformed: {}", what, printable(error.what()));
  } catch (const Error& error) {
    fail(ErrorCode::corrupt, "the {} is malformed: {}", what, error.cause());
  }
}

}  // namespace meshckpt::internal::document
