#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "meshckpt/save.hpp"

namespace meshckpt::internal {

inline constexpr std::int64_t min_block_bytes = 64;
inline constexpr std::int64_t max_block_bytes = std::int64_t{64} << 20;

/// Throws `invalid_argument` for an option that is out of range.
void check_storage_options(const StorageOptions& storage);

/// "MESHCKPT_PART_FILES" for "part_files".
[[nodiscard]] std::string variable_for(std::string_view option);

/// What the `MESHCKPT_` variables say. Each field is empty unless its variable is set.
struct Environment {
  using Variables = std::map<std::string, std::string>;

  /// Those of this process that are not empty.
  [[nodiscard]] static Variables own_variables();
  /// Throws `invalid_argument`, naming the variable, for a bad value.
  [[nodiscard]] static Environment read(const Variables& variables);

  std::optional<Writer> writer;
  std::optional<double> deadline_seconds;
  std::optional<LogLevel> log;
  std::optional<std::int64_t> block_bytes;
  std::optional<std::int64_t> transfer_bytes;
  std::optional<std::int64_t> alignment;
  std::optional<int> part_files;
  std::optional<int> writers_per_node;
  std::optional<std::map<std::string, std::string>> mpi_hints;
  std::optional<bool> suit_file_system;
  std::optional<bool> direct_io;
  /// About variables whose names are nearly one of these.
  std::vector<std::string> warnings;
};

enum class Origin { program, environment, neither };

/// Gives an option that the program has left at `usual` the environment's value, if there is one.
template <class T>
Origin settle(T& option, const T& usual, const std::optional<T>& from_environment) {
  if (option != usual) return Origin::program;
  option = from_environment.value_or(usual);
  return from_environment ? Origin::environment : Origin::neither;
}

/// For `Setting::reason`.
[[nodiscard]] std::string reason_for(std::string_view option, Origin origin);

}  // namespace meshckpt::internal
