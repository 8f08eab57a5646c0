#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "comm/channel.hpp"
#include "plan/duties.hpp"
#include "storage/posix/file.hpp"

namespace meshckpt::internal {

/// Opens a file for the writing, and keeps it open. Null for one that this save does not write.
using OpenForWriting = std::function<const File*(std::uint32_t file)>;

/// Collective, before any rank writes. Returns the files that this rank may close without a sync, since the lowest of
/// their crew on this host syncs them afterwards.
///
/// That rank opens them here, so that it hears of every write that fails. Ranks in containers may each have a client of
/// their own for the file system: those sync for themselves.
[[nodiscard]] std::vector<std::uint32_t> share_the_syncs(Channel& channel, std::span<const OwnCrew> crews,
                                                         const OpenForWriting& open);

}  // namespace meshckpt::internal
