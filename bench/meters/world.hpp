#pragma once

#include <functional>

/// Timing and agreement over all ranks. A failure throws on its own rank, which then aborts the job.
namespace meshckpt::bench {

[[nodiscard]] int world_rank();
[[nodiscard]] int world_size();
/// Collective.
[[nodiscard]] bool is_first_on_node();
[[nodiscard]] int world_nodes();
/// Collective. The rank whose part this one reads back: one so many nodes away, so that this node's caches cannot help.
[[nodiscard]] int rank_to_read_for(int nodes_away = 1);
void world_barrier();
[[nodiscard]] double world_maximum(double value);

/// Local.
[[nodiscard]] double seconds_of(const std::function<void()>& work);
/// Collective. All ranks start together.
[[nodiscard]] double slowest_seconds(const std::function<void()>& work);

}  // namespace meshckpt::bench
