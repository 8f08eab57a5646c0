#include "bench/meters/world.hpp"

#include <mpi.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <thread>
#include <vector>

#include "base/stopwatch.hpp"

namespace meshckpt::bench {
namespace {

/// MPI's own waits spin, which would take processor time from a rank that is still being timed.
void wait_asleep(MPI_Request request) {
  for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && done == 0;) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

}  // namespace

int world_rank() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

int world_size() {
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  return size;
}

bool is_first_on_node() {
  MPI_Comm node = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  int rank = 0;
  MPI_Comm_rank(node, &rank);
  MPI_Comm_free(&node);
  return rank == 0;
}

int world_nodes() {
  int nodes = is_first_on_node() ? 1 : 0;
  MPI_Allreduce(MPI_IN_PLACE, &nodes, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  return nodes;
}

int rank_to_read_for(int nodes_away) {
  MPI_Comm node = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  int ranks_on_node = 0;
  MPI_Comm_size(node, &ranks_on_node);
  using NodeAndRank = std::array<int, 2>;
  NodeAndRank own = {world_rank(), world_rank()};
  MPI_Bcast(own.data(), 1, MPI_INT, 0, node);
  MPI_Comm_free(&node);
  std::vector<NodeAndRank> all(world_size());
  MPI_Allgather(own.data(), 2, MPI_INT, all.data(), 2, MPI_INT, MPI_COMM_WORLD);
  std::ranges::sort(all);
  const int shift = nodes_away * static_cast<int>(world_maximum(ranks_on_node));
  return all[(std::ranges::find(all, own) - all.begin() + shift) % world_size()][1];
}

void world_barrier() {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  wait_asleep(request);
}

double world_maximum(double value) {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD, &request);
  wait_asleep(request);
  return value;
}

double seconds_of(const std::function<void()>& work) {
  double seconds = 0;
  {
    const internal::Stopwatch stopwatch(seconds);
    work();
  }
  return seconds;
}

double slowest_seconds(const std::function<void()>& work) {
  MPI_Barrier(MPI_COMM_WORLD);
  return world_maximum(seconds_of(work));
}

}  // namespace meshckpt::bench
