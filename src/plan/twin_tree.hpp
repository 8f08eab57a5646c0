#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace meshckpt::internal {

/// How one twin gets a message: as `Link` has it.
struct TwinRoute {
  int rank = 0;
  int from = 0;
  int hops = 0;
  std::vector<int> relays = {};
};

/// Routes one message from `owner` to `twins`, which it is not among, so that it enters each host once and no rank
/// sends it more than about log2 of their number times. `turn` moves the work of passing it on to other twins.
/// `nodes` gives each rank's host; if it is empty, all are on one.
[[nodiscard]] std::vector<TwinRoute> route_to_twins(int owner, std::span<const int> twins, std::span<const int> nodes,
                                                    std::size_t turn);

}  // namespace meshckpt::internal
