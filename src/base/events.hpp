#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "meshckpt/log.hpp"

/// The log lines that tell an operator what became of a run's steps.
namespace meshckpt::internal {

inline constexpr std::string_view shared_tier = "shared";
inline constexpr std::string_view local_tier = "local";

struct Transfer {
  std::filesystem::path path;
  std::optional<std::int64_t> step;
  /// Those that were moved, so without linked ones.
  std::int64_t bytes = 0;
  double seconds = 0;
  double stall_seconds = 0;
  /// Empty for a restore, and in the local tier.
  std::string writer = {};
  std::string_view tier = shared_tier;
};

/// `event` is "saved" or "restored".
[[nodiscard]] LogRecord transfer_record(std::string_view event, const Transfer& transfer);
[[nodiscard]] LogRecord deletion_record(const std::filesystem::path& path, std::int64_t step, std::int64_t bytes);
[[nodiscard]] LogRecord new_run_record(const std::filesystem::path& dir);

}  // namespace meshckpt::internal
