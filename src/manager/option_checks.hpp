#pragma once

#include "base/logger.hpp"
#include "comm/channel.hpp"
#include "manager/run/retention.hpp"
#include "meshckpt/checkpointer.hpp"

namespace meshckpt::internal {

[[nodiscard]] Retention retention_of(const CheckpointerOptions& options);

/// Collective. Throws `invalid_argument` if the options make no sense on some rank, or differ where they must not.
void agree_on_options(Channel& channel, const CheckpointerOptions& options, const std::filesystem::path& start_from,
                      const Logger& log);

}  // namespace meshckpt::internal
