#pragma once

#include <map>
#include <string>

#include "comm/channel.hpp"
#include "meshckpt/report.hpp"

namespace meshckpt::internal {

/// Collective. For each phase that any rank names, the rank that took the longest, or the lowest of equal ones.
[[nodiscard]] std::map<std::string, Slowest> find_slowest(Channel& channel,
                                                          const std::map<std::string, double>& phase_seconds);

}  // namespace meshckpt::internal
