#include "manager/local/local_test.hpp"

#include <numeric>

#include "comm/mesh_context.hpp"
#include "group/mpi.hpp"
#include "storage/local/held_blocks.hpp"

namespace meshckpt::test {

LocalTest::LocalTest() : hosts_root(memory_scratch()) {
  std::vector<int> hosts(ranks());
  std::iota(hosts.begin(), hosts.end(), 0);
  place_ranks(hosts);
}

LocalTest::~LocalTest() {
  on_rank_zero([] { std::filesystem::remove_all(memory_scratch()); });
}

void LocalTest::place_ranks(const std::vector<int>& hosts) {
  pretend_hosts(mesh, hosts);
  host_ = hosts[rank()];
  std::filesystem::create_directories(folder_of(host_));
  barrier();
}

std::filesystem::path LocalTest::folder_of(int host) const {
  return hosts_root / ("host" + std::to_string(host));
}

CheckpointerOptions LocalTest::options() const {
  return with_shared(at_steps({}));
}

CheckpointerOptions LocalTest::with_shared(const SavePolicy& policy) const {
  return {.dir = dir,
          .save_policy = policy,
          .keep_last_n = keep_all,
          .storage = small_transfers(),
          .local = {.dir = folder_of(host_)}};
}

void LocalTest::run_and_die(const CheckpointerOptions& given, const Steps& steps) {
  Checkpointer checkpointer(mesh, given);
  checkpointer.restore(state);
  offer(checkpointer, steps);
  checkpointer.wait();
  checkpointer.abandon();
  barrier();
}

std::int64_t LocalTest::resumed_step() {
  CheckpointerOptions reading = options();
  reading.read_only = true;
  poison();
  const std::optional<std::int64_t> step = Checkpointer(mesh, reading).restore(state);
  EXPECT_TRUE(step ? holds(*step) : columns.holds_poison());
  return step.value_or(-1);
}

void LocalTest::lose(int host) const {
  on_rank_zero([&] {
    std::filesystem::remove_all(folder_of(host));
    std::filesystem::create_directory(folder_of(host));
  });
}

std::vector<std::filesystem::path> LocalTest::files_on(int host, std::int64_t step) const {
  std::vector<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder_of(host))) {
    const bool is_of_step = step < 0 || entry.path().filename().string().starts_with(std::to_string(step) + ".");
    if (entry.is_regular_file() && is_of_step) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

void LocalTest::spoil(int host, std::int64_t step) const {
  on_rank_zero([&] {
    for (const std::filesystem::path& file : files_on(host, step)) {
      internal::for_each_block(
          internal::read_local_record(internal::File::open_to_read(file)),
          [&](const internal::LocalExtent& block, std::uint64_t) { flip_bit(file, block.offset); });
    }
  });
}

bool LocalTest::any_warned(const std::string& phrase) const {
  return gather_all(warned(phrase) ? "yes" : "no")[0] == "yes";
}

bool saves_in_background() {
  return internal::mpi_allows_threads();
}

}  // namespace meshckpt::test
