#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "group/carried/network.hpp"

/// Networks last as long as the process, as MPI does.
namespace meshckpt::internal {

/// Local. A thread polls the network now and then, so that a rank that has gone back to its work still answers.
[[nodiscard]] Network& open_network(std::unique_ptr<Carrier> carrier, int rank, int size, std::uint64_t secret);

[[nodiscard]] std::unique_ptr<BeforeEnd> before_networks_end(std::function<void()> action, bool needs_other_ranks);

/// What `MPI_Finalize` is to MPI. It runs the actions, which finish the saves in flight, and closes the networks.
/// A process that has not `succeeded` waits for no other rank. In a forked child it does nothing.
void end_networks(bool succeeded) noexcept;

}  // namespace meshckpt::internal
