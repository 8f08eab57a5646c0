#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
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
  /// For the user, if it was chosen from a run folder that may hold a newer one.
  std::string warning = {};
};

struct NumberedName {
  /// What stands before the step, without digits. The steps of one run have the same.
  std::string prefix;
  std::int64_t step = 0;
};

/// Those that a checkpoint in a run folder may have, in the order of "model.pth.tar" from its end.
inline constexpr std::array<std::string_view, 6> foreign_extensions = {".tar",  ".pt",  ".pth",
                                                                       ".ckpt", ".bin", ".index"};

[[nodiscard]] const ForeignFormat& foreign_format(std::string_view name);

/// Such as "100", "step-100", "iter_0000100", "ckpt-100.index" and "epoch=3-step=100-loss=0.3.ckpt".
[[nodiscard]] std::optional<NumberedName> step_in_name(const std::filesystem::path& path);
[[nodiscard]] bool is_unfinished_orbax_name(std::string_view name);
/// A folder with safetensors is read as those, whatever else it holds.
[[nodiscard]] bool holds_safetensors(const std::vector<std::string>& names);

/// False also if it cannot be examined.
[[nodiscard]] bool is_folder_now(const std::filesystem::path& path);
[[nodiscard]] bool is_file_now(const std::filesystem::path& path);

/// Local, like the next two. `names` are those in `folder`.
[[nodiscard]] std::optional<ForeignPath> folder_as_foreign(const std::filesystem::path& folder,
                                                           const std::vector<std::string>& names);
/// TensorFlow names a bundle by what its files' names start with.
[[nodiscard]] std::optional<ForeignPath> prefix_as_foreign(const std::filesystem::path& prefix);
[[nodiscard]] std::optional<ForeignPath> as_foreign(const File& file);

}  // namespace meshckpt::internal
