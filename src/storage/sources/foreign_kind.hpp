#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "storage/posix/file.hpp"

/// Recognises other libraries' checkpoints. The Python package reads them, through `foreign_source.hpp`.
namespace meshckpt::internal {

struct ForeignFormat {
  /// That of its module in the Python package.
  std::string_view name;
  /// For messages: "an Orbax checkpoint".
  std::string_view title;
  /// Whether another library decodes whole chunks, so that one thread should read them in order.
  bool is_decoded = false;
};

/// One checkpoint.
struct ForeignPath {
  const ForeignFormat* format = nullptr;
  std::filesystem::path path;
  /// From its name, such as "step-100".
  std::optional<std::int64_t> step;
};

[[nodiscard]] const ForeignFormat& foreign_format(std::string_view name);

/// Local. What a folder, or the prefix of a TensorFlow bundle, stands for: for a run folder, its newest step.
[[nodiscard]] std::optional<ForeignPath> find_foreign(const std::filesystem::path& path);
/// Local.
[[nodiscard]] std::optional<ForeignPath> as_foreign(const File& file);

/// Local. The finished steps of another library's run folder, ascending. None for any other path.
[[nodiscard]] std::vector<ForeignPath> foreign_steps(const std::filesystem::path& folder);

}  // namespace meshckpt::internal
