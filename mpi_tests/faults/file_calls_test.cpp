// Which file calls a save and a restore make, and how many at once.

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <fstream>
#include <mutex>
#include <set>
#include <thread>

#include "faults/fault_test.hpp"

namespace meshckpt::test {
namespace {

using FileCalls = FaultTest;

constexpr std::int64_t mebibyte = 1 << 20;

/// Counts this rank's calls that `counts` accepts, until the next hook.
std::shared_ptr<std::atomic<int>> count_calls(const std::function<bool(const shim::Call&)>& counts) {
  auto count = std::make_shared<std::atomic<int>>(0);
  shim::set_hook([count, counts](const shim::Call& call) {
    *count += counts(call) ? 1 : 0;
    return shim::Verdict{};
  });
  return count;
}

bool reads_a_checkpoint(const shim::Call& call) {
  return call.effect == shim::Effect::read && call.path.ends_with(".h5");
}

/// Holds calls back until four are in flight, or it is clear that they never will be.
class Crowd {
 public:
  void join() {
    std::unique_lock lock(mutex_);
    is_full_ |= ++inside_ >= 4;
    changed_.notify_all();
    has_given_up_ |= !changed_.wait_for(lock, std::chrono::seconds(10), [this] { return is_full_ || has_given_up_; });
    --inside_;
  }

  [[nodiscard]] bool was_full() const { return is_full_; }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  int inside_ = 0;
  bool is_full_ = false;
  bool has_given_up_ = false;
};

TEST_F(FileCalls, OfEachRankAreSeveralAtOnce) {
  shim::configure({.folder = folder});
  std::deque<Shard> shards;
  State state(mesh);
  for (int tensor = 0; tensor < 8; ++tensor) {
    state.add(std::to_string(tensor), shards.emplace_back(mesh, DType::uint8, Shape{ranks(), mebibyte}, "x").tensor());
  }
  for (const shim::Effect effect : {shim::Effect::write, shim::Effect::read}) {
    Crowd crowd;
    shim::set_hook([&, caller = std::this_thread::get_id()](const shim::Call& call) {
      const bool is_of_tensors = effect == shim::Effect::write || call.offset > 0;
      if (call.effect == effect && is_of_tensors && std::this_thread::get_id() != caller) crowd.join();
      return shim::Verdict{};
    });
    effect == shim::Effect::write ? (void)save(path, state, {.writer = Writer::direct}) : (void)restore(path, state);
    shim::set_hook({});
    EXPECT_TRUE(crowd.was_full());
  }
}

TEST_F(FileCalls, ThatFailOnAnotherThreadFailTheSaveOrAreMadeAgain) {
  shim::configure({.folder = folder});
  Shard shard(mesh, DType::uint8, {ranks(), mebibyte + 1}, "x");
  State state(mesh);
  state.add("large", shard.tensor());
  for (const shim::Verdict& verdict : {shim::Verdict{.cut_short = true}, {EINTR}, {EIO}}) {
    std::atomic<bool> struck = rank() != 1;
    shim::set_hook([&, caller = std::this_thread::get_id()](const shim::Call& call) {
      const bool is_elsewhere = call.effect == shim::Effect::write && std::this_thread::get_id() != caller;
      return is_elsewhere && !struck.exchange(true) ? verdict : shim::Verdict{};
    });
    const std::optional<Error> error = error_of([&] { save(path, state, {.overwrite = true}); });
    shim::set_hook({});
    EXPECT_TRUE(struck);
    EXPECT_EQ(error.has_value(), verdict.error_number == EIO);
    shard.poison();
    restore(path, state);
    EXPECT_TRUE(shard.holds_pattern());
  }
}

TEST_F(FileCalls, OfTheCollectiveWriterReadNoMoreForMoreTensors) {
  shim::configure({.folder = folder});
  std::deque<Shard> shards;
  State state(mesh);
  std::vector<int> reads;
  for (const std::size_t tensors : {2, 200}) {
    while (shards.size() < tensors) {
      Shard& shard = shards.emplace_back(mesh, DType::uint8, Shape{ranks(), 30'000}, "x");
      state.add(std::to_string(shards.size()), shard.tensor());
    }
    const auto count = count_calls(reads_a_checkpoint);
    save(folder / std::to_string(tensors), state, {.writer = Writer::collective});
    reads.push_back(*count);
  }
  EXPECT_EQ(reads[0], reads[1]);
  for (Shard& shard : shards) shard.poison();
  restore(folder / "200", state);
  for (const Shard& shard : shards) EXPECT_TRUE(shard.holds_pattern());
}

// A host may cache a small file as it finds it, and HDF5 would read that.
TEST_F(FileCalls, OfTheCollectiveWriterOpenAnotherRanksFileOnlyOnceItHasItsHeader) {
  shim::configure({.folder = folder, .poses_as = lustre_magic});
  std::mutex mutex;
  std::set<std::string> seen;
  std::set<std::string> found_without_header;
  std::set<std::string> made_here;
  shim::set_hook([&](const shim::Call& call) {
    const std::scoped_lock lock(mutex);
    if (!call.path.ends_with(".h5")) return shim::Verdict{};
    const bool is_first = seen.insert(call.path).second;
    if (is_first && !std::filesystem::exists(call.path)) made_here.insert(call.path);
    if (made_here.contains(call.path)) {
      if (call.effect == shim::Effect::write) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    } else if (std::string_view(call.name) == "open" && std::ifstream(call.path).get() != 0x89) {
      found_without_header.insert(call.path);
    }
    return shim::Verdict{};
  });
  save(path, model.at(1), {.writer = Writer::collective, .storage = Model::storage()});
  shim::set_hook({});
  EXPECT_FALSE(seen.empty());
  EXPECT_EQ(found_without_header, std::set<std::string>());
}

TEST_F(FileCalls, SuitTheFileSystemAndTheReportSaysWhy) {
  const std::vector<std::tuple<long, std::string, std::string>> cases = {{EXT4_SUPER_MAGIC, "direct", "a local disk"},
                                                                         {NFS_SUPER_MAGIC, "direct", "locks"},
                                                                         {CEPH_SUPER_MAGIC, "direct", "CephFS"},
                                                                         {lustre_magic, "collective", "Lustre"},
                                                                         {0x1234, "collective", "this file system"}};
  for (const auto& [magic, writer, reason] : cases) {
    shim::configure({.folder = folder, .poses_as = magic});
    const SaveReport report = save(path, model.at(magic), {.overwrite = true, .storage = Model::storage()});
    EXPECT_EQ(report.writer, writer);
    EXPECT_NE(report.writer_reason.find(reason), std::string::npos) << report.writer_reason;
    EXPECT_EQ(model.version_in(path), magic);
  }
}

TEST_F(FileCalls, GoToMoreFilesInMemoryUnlessThatIsTurnedOff) {
  shim::configure({.folder = folder, .poses_as = TMPFS_MAGIC});
  Shard first(mesh, DType::uint64, {ranks(), mebibyte}, "x");
  Shard second(mesh, DType::uint64, {ranks(), mebibyte}, "x");
  State state(mesh);
  state.add("first", first.tensor()).add("second", second.tensor());
  for (const bool suits : {true, false}) {
    const std::filesystem::path target = folder / (suits ? "suited" : "plain");
    save(target, state, {.storage = {.suit_file_system = suits}});
    EXPECT_EQ(exists(target / "part-0001.h5"), suits);
    second.poison();
    restore(target, state);
    EXPECT_TRUE(second.holds_pattern());
  }
}

TEST_F(FileCalls, SyncAFileOnceAHostAndAFailureOfThatFailsTheSave) {
  shim::configure({.folder = folder, .poses_as = lustre_magic});
  const auto is_sync = [](const shim::Call& call) {
    return std::string_view(call.name) == "sync" && call.path.ends_with(".h5");
  };
  const auto syncs = count_calls(is_sync);
  model.save_as(path, 1);
  EXPECT_EQ(*syncs, rank() == 0 ? 2 : 0);
  shim::set_hook([&](const shim::Call& call) { return shim::Verdict{.error_number = is_sync(call) ? EIO : 0}; });
  EXPECT_TRUE(fails_everywhere(ErrorCode::io, [&] { model.save_as(path, 2); }));
  EXPECT_EQ(model.version_in(path), 1);
}

TEST_F(FileCalls, ReadWhatAllRanksWantOnRankZeroAlone) {
  shim::configure({.folder = folder});
  TextSavable generator;
  generator.text = "of one rank";
  std::int64_t number = 7;
  on_rank_zero([&] {
    State alone(Mesh(MPI_COMM_SELF, {{"x", 1}}));
    save(path, alone.add("number", &number).add_per_rank("generator", generator));
  });
  struct : TextSavable {
    void set_states(const std::map<int, Bytes>& states) override { count = states.size(); }
    std::size_t count = 0;
  } resized;
  State state(mesh);
  state.add("number", &(number = 0)).add_per_rank("generator", resized);
  const auto reads = count_calls(reads_a_checkpoint);
  EXPECT_EQ(Reader(mesh, path).value("number"), Value(7));
  restore(path, state, {.per_rank = OnResize::read_all});
  EXPECT_EQ(number, 7);
  EXPECT_EQ(resized.count, 1U);
  EXPECT_EQ(*reads > 0, rank() == 0);
}

TEST_F(FileCalls, OfARestoreDoNotListAgainWhatAReaderHasUnlessItChanged) {
  shim::configure({.folder = folder});
  model.save_as(path, 1);
  std::vector<int> reads;
  for (const bool has_reader : {false, true}) {
    const std::optional<Reader> reader = has_reader ? std::optional(Reader(mesh, path)) : std::nullopt;
    const auto count = count_calls(reads_a_checkpoint);
    EXPECT_EQ(model.version_in(path), 1);
    reads.push_back(*count);
  }
  EXPECT_EQ(reads[1] < reads[0], rank() == 0);
  const Reader of_the_old(mesh, path);
  EXPECT_EQ(std::ssize(of_the_old.per_rank("generator")), ranks());
  model.save_as(path, 2);
  EXPECT_EQ(model.version_in(path), 2);
}

}  // namespace
}  // namespace meshckpt::test
