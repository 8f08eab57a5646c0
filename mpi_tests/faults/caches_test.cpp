// The shim stands in for a host's caches. scripts/test cluster meets the real ones.

#include <atomic>
#include <cerrno>
#include <chrono>

#include "faults/fault_test.hpp"
#include "storage/posix/caches.hpp"
#include "storage/sources/safetensors_bytes.hpp"

namespace meshckpt::test {
namespace {

class Caches : public FaultTest {
 protected:
  Caches() { shim::configure({.folder = folder, .poses_as = NFS_SUPER_MAGIC}); }

  /// On `stale_rank`, what is opened under `name` comes from `old` for this long.
  static void resolve_to(int stale_rank, const std::string& name, const std::string& old,
                         std::chrono::milliseconds time) {
    if (rank() != stale_rank) return;
    shim::set_hook([=, end = std::chrono::steady_clock::now() + time](const shim::Call& call) {
      const bool is_stale = call.path.starts_with(name) && std::chrono::steady_clock::now() < end;
      return shim::Verdict{.opens_instead = is_stale ? old + call.path.substr(name.size()) : ""};
    });
  }

  static constexpr std::chrono::milliseconds a_moment{200};
  static constexpr std::chrono::hours for_good{1};
};

TEST_F(Caches, ThatGiveTheOldCheckpointAreWaitedOut) {
  model.save_as(folder / "old", 1);
  model.save_as(path, 2);
  resolve_to(1, path, folder / "old", a_moment);
  EXPECT_EQ(model.version_in(path), 2);
}

TEST_F(Caches, ThatGiveOldWeightsWithoutChecksumsAreWaitedOut) {
  const auto weights = [](std::int32_t value) { return std::vector<std::int32_t>(ranks(), value); };
  on_rank_zero([&] {
    for (const std::int32_t value : {1, 2}) {
      write_file(folder / std::to_string(value), safetensors_file({{"w", "I32", {ranks()}, bytes_of(weights(value))}}));
    }
  });
  std::vector<std::int32_t> restored = weights(0);
  resolve_to(1, folder / "2", folder / "1", a_moment);
  restore(folder / "2", State(mesh).add("w", Tensor::sharded(restored, {ranks()}, {})),
          {.readers = Readers::every_group});
  EXPECT_EQ(restored, weights(2));
}

TEST_F(Caches, ThatNeverGiveTheFileOfRankZeroSetNoStepAside) {
  model.save_as(folder / "old", 7);
  Checkpointer run(mesh, {.dir = path, .storage = Model::storage()});
  for (const std::int64_t step : {1, 2}) run.save(step, model.at(step));
  run.wait();
  resolve_to(1, run.path(2), folder / "old", for_good);
  EXPECT_TRUE(fails_everywhere(ErrorCode::io, [&] { run.restore(model.poisoned()); }, {"do not share", "rank 1"}));
  EXPECT_EQ(run.steps(), (std::vector<std::int64_t>{1, 2}));
}

TEST_F(Caches, ThatDenyANameForAWhileNeverMakeACheckpointMissing) {
  model.save_as(path, 1);
  for (const int denial : {ENOENT, ESTALE}) {
    for (const int stale_rank : {0, 1}) {
      SCOPED_TRACE(std::to_string(denial) + " on rank " + std::to_string(stale_rank));
      barrier();
      shim::set_hook([&, end = std::chrono::steady_clock::now() + a_moment](const shim::Call& call) {
        const bool is_stale = rank() == stale_rank && std::chrono::steady_clock::now() < end;
        return shim::Verdict{.error_number = is_stale && call.path.starts_with(path.native()) ? denial : 0};
      });
      EXPECT_EQ(model.version_in(path), 1);
      shim::set_hook({});
    }
  }
}

TEST_F(Caches, AreWaitedOutThoughASignalInterruptsTheListing) {
  model.save_as(path, 1);
  for (const std::string_view interrupted : {"open", "list"}) {
    bool has_struck = false;
    shim::set_hook([&, end = std::chrono::steady_clock::now() + a_moment](const shim::Call& call) {
      if (call.name == interrupted && !std::exchange(has_struck, true)) return shim::Verdict{.error_number = EINTR};
      return shim::Verdict{.error_number = call.path == path && std::chrono::steady_clock::now() < end ? ENOENT : 0};
    });
    internal::await_current_name(path);
    EXPECT_TRUE(has_struck && std::filesystem::exists(path)) << interrupted;
    shim::set_hook({});
  }
}

TEST_F(Caches, ThatLoseAnOpenFileHaveItOpenedAgain) {
  model.save_as(path, 1);
  for (int which = 0; which < 8; ++which) {
    std::atomic<int> reads = 0;
    shim::set_hook([&](const shim::Call& call) {
      return shim::Verdict{.error_number = call.effect == shim::Effect::read && reads++ == which ? ESTALE : 0};
    });
    EXPECT_EQ(model.version_in(path), 1) << which;
    shim::set_hook({});
  }
}

TEST_F(Caches, ThatKeepAFileOutOfReachForGoodDoNotMakeItMissingOrDamaged) {
  model.save_as(path, 1);
  shim::set_hook([](const shim::Call& call) {
    const bool is_refused = std::string_view(call.name) == "open" && call.path.ends_with("part-0001.h5");
    return shim::Verdict{.error_number = is_refused ? ENOENT : 0};
  });
  EXPECT_TRUE(fails_everywhere(ErrorCode::io, [&] { restore(path, model.poisoned()); }, {"Stale"}));
}

TEST_F(Caches, ThatStillHoldAllOfADeletedCheckpointAreNotBelieved) {
  model.save_as(path, 1);
  shim::set_hook([](const shim::Call& call) {
    return shim::Verdict{.error_number = call.effect == shim::Effect::read && call.bypasses_cache ? ENOENT : 0};
  });
  EXPECT_TRUE(fails_everywhere(ErrorCode::io, [&] { restore(path, model.poisoned()); }, {"Stale"}));
}

TEST_F(Caches, ThatHoldZerosAreReadPastAndSetNoStepAside) {
  for (const long file_system : {NFS_SUPER_MAGIC, EXT4_SUPER_MAGIC}) {
    const std::filesystem::path dir = folder / std::to_string(file_system);
    Checkpointer run(mesh, {.dir = dir, .storage = Model::storage()});
    for (const std::int64_t step : {1, 2}) run.save(step, model.at(step));
    run.wait();
    shim::configure({.folder = folder, .poses_as = file_system});
    // The first page of each file is right, as it is on a host that has written the file.
    shim::set_hook([](const shim::Call& call) {
      return shim::Verdict{.reads_zeros = call.path.ends_with(".h5") && call.offset >= 4096 && !call.bypasses_cache};
    });
    EXPECT_EQ(run.restore(model.poisoned()), 2);
    EXPECT_EQ(model.version(), 2);
    shim::set_hook({});
    EXPECT_EQ(run.steps(), (std::vector<std::int64_t>{1, 2}));
  }
}

}  // namespace
}  // namespace meshckpt::test
