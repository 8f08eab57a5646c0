#pragma once

#include <string_view>
#include <vector>

namespace meshckpt::internal {

/// `text` without the white space around it.
[[nodiscard]] std::string_view trim_spaces(std::string_view text);

/// The parts between separators, trimmed. Empty ones are kept.
[[nodiscard]] std::vector<std::string_view> split_trimmed(std::string_view text, char separator);

/// Throws `invalid_argument` unless a layout's text can hold `name`.
void check_axis_name(std::string_view name);

}  // namespace meshckpt::internal
