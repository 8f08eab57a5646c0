#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

#include "comm/channel.hpp"

namespace meshckpt::internal {

/// Collective. The ranks share the reading of a checkpoint's metadata, its values, its per-rank and feed state, and the
/// tensors that `is_wanted` picks by name. Damage throws `corrupt`.
void verify_checkpoint(Channel& channel, const std::filesystem::path& path,
                       const std::function<bool(std::string_view)>& is_wanted);

}  // namespace meshckpt::internal
