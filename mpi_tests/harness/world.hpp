#pragma once

#include <mpi.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

/// The ranks of a test program. Without MPI there is one. Waits sleep, since tests run with more ranks than cores.
namespace meshckpt::test {

[[nodiscard]] int rank();
[[nodiscard]] int ranks();

/// Collective.
void barrier();

/// Collective. Every rank's `text`, by rank.
[[nodiscard]] std::vector<std::string> gather_all(const std::string& text);

/// Collective.
[[nodiscard]] std::int64_t sum_over_ranks(std::int64_t number);

/// Collective. Runs `work` on rank 0 while the others wait, as a test that damages a file must.
template <class Work>
void on_rank_zero(Work&& work) {
  barrier();
  if (rank() == 0) work();
  barrier();
}

/// For the harness's `main`.
namespace detail {

void open_world();
void close_world();
/// Collective, and never mistaken for a call to `barrier`. False if some rank has not come after `patience`.
[[nodiscard]] bool meet_after_test(std::chrono::seconds patience);

}  // namespace detail
}  // namespace meshckpt::test
