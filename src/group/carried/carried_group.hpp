#pragma once

#include <cstdint>
#include <memory>

#include "group/carried/network.hpp"
#include "group/group.hpp"

namespace meshckpt::internal {

/// Local. All ranks of `network`, which must outlive the group and its duplicates. The ranks give one `secret`, from
/// which all tags derive, so that no receive takes the message of a process that does not know it.
[[nodiscard]] std::unique_ptr<Group> carried_group(Network& network, std::uint64_t secret);

/// This process alone. It needs neither MPI nor a carrier.
[[nodiscard]] std::unique_ptr<Group> lone_group();

}  // namespace meshckpt::internal
