#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <utility>

#include "faults/fault_test.hpp"

namespace meshckpt::test {
namespace {

using FileSystems = FaultTest;

void drop_from_cache(const std::filesystem::path& path) {
  const int file = ::open(path.c_str(), O_RDONLY);
  EXPECT_EQ(::posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED), 0);
  ::close(file);
}

TEST_F(FileSystems, ThatLackAFeatureStillSaveReplaceAndRetain) {
  const std::vector<shim::Lacks> kinds = {{.locks = true},    {.fallocate = true},      {.hard_links = true},
                                          {.exchange = true}, {.directory_sync = true}, shim::Lacks::everything()};
  for (std::size_t kind = 0; kind < kinds.size(); ++kind) {
    SCOPED_TRACE(kind);
    shim::configure({.folder = folder, .lacks = kinds[kind]});
    for (const Writer writer : {Writer::collective, Writer::direct}) {
      const auto version = static_cast<std::int64_t>(10 * kind) + static_cast<int>(writer);
      model.save_as(path, version, writer);
      EXPECT_EQ(model.version_in(path), version);
    }
    Checkpointer run(mesh, {.dir = folder / std::to_string(kind), .keep_last_n = 1, .storage = Model::storage()});
    for (const std::int64_t step : {1, 2}) run.save(step, model.at(step));
    EXPECT_EQ(run.restore(model.poisoned()), 2);
    EXPECT_EQ(model.version(), 2);
    EXPECT_EQ(run.steps(), std::vector<std::int64_t>{2});
    EXPECT_EQ(run.last_report()->linked_bytes > 0, !kinds[kind].hard_links);
  }
}

TEST_F(FileSystems, ThatShowANewFileLateOnOtherNodesAreWaitedFor) {
  shim::configure({.folder = folder, .poses_as = NFS_SUPER_MAGIC});
  std::atomic<int> refusals_left = 0;
  shim::set_hook([&](const shim::Call& call) {
    const bool hides = rank() != 0 && call.path.ends_with(".h5") && refusals_left-- > 0;
    return shim::Verdict{.error_number = hides ? ENOENT : 0};
  });
  for (const Writer writer : {Writer::collective, Writer::direct}) {
    refusals_left = 3;
    model.save_as(path, static_cast<int>(writer), writer);
    refusals_left = 3;
    EXPECT_EQ(model.version_in(path), static_cast<int>(writer));
  }
}

TEST_F(FileSystems, ThatReportAFailureForARenameThatHappenedKeepACheckpoint) {
  // NFS does so when it sends a request again.
  shim::configure({.folder = folder, .lacks = {.exchange = true}});
  for (int which = 0; which < 3; ++which) {
    SCOPED_TRACE(which);
    model.save_as(path, 1);
    shim::set_hook([renames = std::make_shared<int>(0), which](const shim::Call& call) {
      if (std::string_view(call.name) != "rename" || (*renames)++ != which) return shim::Verdict{};
      std::filesystem::rename(call.path, call.target);
      return shim::Verdict{.error_number = ENOENT};
    });
    const bool failed = error_of([&] { model.save_as(path, 2); }).has_value();
    shim::set_hook({});
    EXPECT_EQ(model.version_in(path), failed ? 1 : 2);
  }
}

TEST_F(FileSystems, ThatFailAReadPastTheCacheGiveAnErrorOrTheRightValues) {
  // The scratch folder may be in memory, where all is cached.
  const std::filesystem::path disk = std::filesystem::current_path() / folder.filename();
  Shard shard(mesh, DType::int64, {ranks(), 150'001}, "x");
  State state(mesh);
  save(disk / "large", state.add("large", shard.tensor()));
  shim::configure({.folder = disk});
  for (const shim::Verdict& verdict : {shim::Verdict{.cut_short = true}, {EINTR}, {EINVAL}, {EIO}}) {
    SCOPED_TRACE(verdict.error_number);
    on_rank_zero([&] { drop_from_cache(disk / "large/state.h5"); });
    std::atomic<bool> struck = false;
    shim::set_hook([&](const shim::Call& call) {
      const bool strikes = call.effect == shim::Effect::read && call.bypasses_cache && !struck.exchange(true);
      return strikes ? verdict : shim::Verdict{};
    });
    shard.poison();
    const std::optional<Error> error = error_of([&] { restore(disk / "large", state); });
    shim::set_hook({});
    const std::vector<std::string> strikes = gather_all(struck ? "struck" : "");
    const bool any_struck = std::ranges::count(strikes, "struck") > 0;
    EXPECT_EQ(error.has_value(), any_struck && verdict.error_number == EIO);
    EXPECT_TRUE(error ? error->code() == ErrorCode::io : static_cast<bool>(shard.holds_pattern()));
    if (verdict.cut_short) print_count(any_struck ? "4 faults in reads past the cache" : "NO read past the cache");
  }
  on_rank_zero([&] { std::filesystem::remove_all(disk); });
}

}  // namespace
}  // namespace meshckpt::test
