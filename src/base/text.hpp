#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace meshckpt::internal {

[[nodiscard]] bool is_utf8(std::string_view text) noexcept;

/// `text` with control characters and invalid bytes escaped, safe to print on a terminal.
[[nodiscard]] std::string printable(std::string_view text);

/// "512 B", "1.5 MiB".
[[nodiscard]] std::string format_bytes(std::int64_t bytes);

/// The candidate most like `name`, if one is close enough to suggest.
[[nodiscard]] std::optional<std::string> closest_name(std::string_view name, std::span<const std::string> candidates);

}  // namespace meshckpt::internal
