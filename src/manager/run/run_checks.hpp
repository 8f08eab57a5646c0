#pragma once

#include <filesystem>
#include <string>

#include "base/logger.hpp"
#include "comm/channel.hpp"

namespace meshckpt::internal {

/// Local, before anything is written. A run that begins in the wrong folder would train from zero in silence. So unless
/// `dir` holds steps, this throws if it cannot be meant as a run folder, and warns of another library's steps in it
/// that `start_from` does not lead to.
void check_run_folder(const std::filesystem::path& dir, const std::filesystem::path& start_from, const Logger& log);

/// Collective, once rank 0 has written `writer_id` into `dir`. If a rank does not find it there, this throws. With
/// `has_steps` it only warns, since each host may have a copy to restore from.
void check_folder_is_shared(Channel& channel, const std::filesystem::path& dir, const std::string& writer_id,
                            bool has_steps, const Logger& log);

}  // namespace meshckpt::internal
