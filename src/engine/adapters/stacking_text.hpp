#pragma once

#include <string>
#include <string_view>

#include "meshckpt/table_stacking.hpp"

namespace meshckpt::internal {

/// The annotation that holds a stacking, as JSON.
inline constexpr const char* stacking_annotation = "meshckpt.table_stacking";

/// Empty if there is none.
[[nodiscard]] std::string stacking_text(const Attributes& annotations);

/// Stackings that put every element in the same place have the same text.
[[nodiscard]] std::string stacking_text(const TableStacking& stacking);

/// Whether two stackings of `shape` differ in the names of their tables at most.
[[nodiscard]] bool are_stacked_alike(std::string_view name, std::string_view a, std::string_view b, const Shape& shape);

/// Throws `corrupt` unless `text` is a sound stacking of `shape`.
[[nodiscard]] TableStacking parse_stacking(std::string_view name, std::string_view text, const Shape& shape);

}  // namespace meshckpt::internal
