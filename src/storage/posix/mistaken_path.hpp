#pragma once

#include <filesystem>
#include <optional>

#include "meshckpt/error.hpp"

namespace meshckpt::internal {

/// What is wrong with a path that is meant as a URL or as a home folder. To the system it is an ordinary relative path,
/// so the caller lets it pass if something is stored there.
[[nodiscard]] std::optional<Error> mistake_in(const std::filesystem::path& path);

/// Throws that error unless the path exists.
void refuse_mistaken_path(const std::filesystem::path& path);

}  // namespace meshckpt::internal
