#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "group/carried/network.hpp"

namespace meshckpt::internal {

/// The tags of one kind of message, one for each sender.
struct Tags {
  std::uint64_t seed = 0;

  /// The tags of a kind within this one. They are hashes, so nobody can guess one without the first seed.
  [[nodiscard]] Tags within(std::int64_t kind) const noexcept;
  [[nodiscard]] std::uint64_t from(int rank) const noexcept { return within(rank).seed; }
};

/// Collective. Reduces `data`, as 64-bit numbers, up the tree, and passes the result down. Without a `reduction`, it
/// passes rank 0's down. It works on a copy, so its request may be dropped.
[[nodiscard]] Request start_tree_call(Network& network, Tags tags, std::span<std::byte> data,
                                      std::optional<Reduction> reduction);

}  // namespace meshckpt::internal
