#pragma once

#include <filesystem>

#include "comm/channel.hpp"
#include "engine/verify/entry_check.hpp"

namespace meshckpt::internal {

/// Collective. The part of `verify` that decides whether a restore could succeed: a checkpoint's metadata, and what
/// `check_entries` reads. It throws the damage that it finds: `corrupt` if there is any such, and else `io`.
void require_restorable(Channel& channel, const std::filesystem::path& path, const IsWanted& is_wanted = {});

}  // namespace meshckpt::internal
