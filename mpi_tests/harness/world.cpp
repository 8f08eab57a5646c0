#include "harness/world.hpp"

#include <numeric>
#include <thread>

namespace meshckpt::test {
namespace {

struct World {
  int rank = 0;
  int size = 1;
  MPI_Comm in_tests = MPI_COMM_NULL;
  MPI_Comm after_tests = MPI_COMM_NULL;
};

World& world() {
  static World instance;
  return instance;
}

bool wait_for(MPI_Request& request, std::chrono::seconds patience = std::chrono::hours(1)) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (int polls = 0; std::chrono::steady_clock::now() < deadline; ++polls) {
    int done = 0;
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    if (done != 0) return true;
    std::this_thread::sleep_for(std::chrono::microseconds(polls < 100 ? 20 : 1000));
  }
  return false;
}

bool meet(MPI_Comm comm, std::chrono::seconds patience) {
  if (ranks() == 1) return true;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(comm, &request);
  return wait_for(request, patience);
}

}  // namespace

int rank() {
  return world().rank;
}

int ranks() {
  return world().size;
}

void barrier() {
  meet(world().in_tests, std::chrono::hours(1));
}

std::int64_t sum_over_ranks(std::int64_t number) {
  std::int64_t sum = 0;
  for (const std::string& text : gather_all(std::to_string(number))) sum += std::stoll(text);
  return sum;
}

std::vector<std::string> gather_all(const std::string& text) {
  if (ranks() == 1) return {text};
  const int size = static_cast<int>(text.size());
  std::vector<int> sizes(ranks());
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallgather(&size, 1, MPI_INT, sizes.data(), 1, MPI_INT, world().in_tests, &request);
  wait_for(request);

  std::vector<int> offsets(ranks());
  std::exclusive_scan(sizes.begin(), sizes.end(), offsets.begin(), 0);
  std::string joined(offsets.back() + sizes.back(), '\0');
  MPI_Iallgatherv(text.data(), size, MPI_CHAR, joined.data(), sizes.data(), offsets.data(), MPI_CHAR, world().in_tests,
                  &request);
  wait_for(request);

  std::vector<std::string> texts(ranks());
  for (int other = 0; other < ranks(); ++other) texts[other] = joined.substr(offsets[other], sizes[other]);
  return texts;
}

void detail::open_world() {
  MPI_Comm_rank(MPI_COMM_WORLD, &world().rank);
  MPI_Comm_size(MPI_COMM_WORLD, &world().size);
  MPI_Comm_dup(MPI_COMM_WORLD, &world().in_tests);
  MPI_Comm_dup(MPI_COMM_WORLD, &world().after_tests);
}

void detail::close_world() {
  MPI_Comm_free(&world().in_tests);
  MPI_Comm_free(&world().after_tests);
}

bool detail::meet_after_test(std::chrono::seconds patience) {
  return meet(world().after_tests, patience);
}

}  // namespace meshckpt::test
