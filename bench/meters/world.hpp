#pragma once

#include <functional>

/// Timing and agreement over all ranks. A failure throws on its own rank, which then aborts the job.
namespace meshckpt::bench {

[[nodiscard]] int world_rank();
[[nodiscard]] int world_size();
/// Collective.
[[nodiscard]] bool is_first_on_node();
[[nodiscard]] int world_nodes();
void world_barrier();
[[nodiscard]] double world_maximum(double value);

/// Local.
[[nodiscard]] double seconds_of(const std::function<void()>& work);
/// Collective. All ranks start together.
[[nodiscard]] double slowest_seconds(const std::function<void()>& work);

}  // namespace meshckpt::bench
