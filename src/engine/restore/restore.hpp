#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "meshckpt/restore.hpp"

namespace meshckpt::internal {

/// `meshckpt::restore`. If it throws, `touched` has the entries of this rank that may have changed.
RestoreReport restore_state(const std::filesystem::path& path, const State& state, const RestoreOptions& options,
                            std::vector<std::string>& touched);

}  // namespace meshckpt::internal
