#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace meshckpt::internal {

/// How one twin gets a message: as `Link` has it.
struct TwinRoute {
  int from = 0;
  int hops = 0;
  std::vector<int> relays = {};
};

/// The twins on each host, sorted by node and then by rank. The arguments are as for `TwinTree`.
[[nodiscard]] std::vector<std::vector<int>> twins_by_host(std::span<const int> twins, std::span<const int> nodes);

/// Routes a message from its owner to some twins, so that it enters each host once and no rank sends it more than about
/// log2 of their number times. Each rank works out its own part, in logarithmic time.
///
/// The owner may be one of the twins. `turn` moves the work of passing the message on to other twins.
class TwinTree {
 public:
  /// `twins` are sorted. `nodes` gives each rank's host, and must outlive the tree; if it is empty, all are on one.
  TwinTree(std::span<const int> twins, std::span<const int> nodes);

  [[nodiscard]] std::vector<int> receivers_from(int owner, std::size_t turn) const;
  [[nodiscard]] TwinRoute route_to(int twin, int owner, std::size_t turn) const;

 private:
  class Line;

  /// The position of the rank's host in `hosts_`, or their number if no twin is on it.
  [[nodiscard]] std::size_t host_of(int rank) const;
  /// The twin through which a message enters this host.
  [[nodiscard]] int gate_of(std::size_t host, std::size_t turn) const;

  std::span<const int> nodes_;
  std::vector<std::vector<int>> hosts_;
};

}  // namespace meshckpt::internal
