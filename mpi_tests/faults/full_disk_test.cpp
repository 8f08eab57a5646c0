#include <fmt/core.h>

#include "faults/fault_test.hpp"

namespace meshckpt::test {
namespace {

constexpr std::int64_t disk_page = 4096;

/// Fills a real file system of its own, which scripts/suites/faults mounts and names in MESHCKPT_SMALL_DISK.
class FullDisk : public FaultTest {
 protected:
  void SetUp() override {
    const char* mounted = std::getenv("MESHCKPT_SMALL_DISK");
    if (mounted == nullptr) GTEST_SKIP() << "scripts/test faults runs this";
    disk = mounted;
    ASSERT_LE(std::filesystem::space(disk).capacity, 16U << 20U) << "this is not a disk that a test may fill";
    wipe();
  }

  void wipe() const {
    on_rank_zero([&] {
      for (const std::string& name : list_directory(disk)) std::filesystem::remove_all(disk / name);
    });
  }

  /// Local.
  void fill(const std::filesystem::path& filler, std::int64_t pages_left) const {
    const auto bytes = static_cast<std::int64_t>(std::filesystem::space(disk).available) - pages_left * disk_page;
    write_file(filler, std::string(std::max<std::int64_t>(bytes, 0), 'f'));
  }

  /// Has `attempt` save version 2 over version 1 with ever more room, until that is enough. Returns the refusals.
  int count_refusals(const std::function<void()>& attempt, const std::function<std::int64_t()>& stored_version) {
    for (int pages_left = 0; pages_left < 64; ++pages_left) {
      SCOPED_TRACE(pages_left);
      on_rank_zero([&] { fill(disk / "filler", pages_left); });
      const std::optional<Error> error = error_of(attempt);
      on_rank_zero([&] { std::filesystem::remove(disk / "filler"); });
      EXPECT_EQ(stored_version(), error ? 1 : 2);
      if (!error) return pages_left;
      EXPECT_EQ(error->code(), ErrorCode::no_space) << error->what();
      EXPECT_EQ(gather_all(error->what()), std::vector<std::string>(ranks(), error->what()));
    }
    ADD_FAILURE() << "the refused saves have kept their space";
    return 0;
  }

  std::filesystem::path disk;
};

TEST_F(FullDisk, RefusesASaveOnAllRanksAndKeepsTheOldCheckpoint) {
  int refusals = 0;
  // tmpfs is only asked how much room it has; a disk has the space reserved, if it can.
  for (const shim::Settings& settings :
       {shim::Settings{}, {.folder = disk}, {.folder = disk, .lacks = shim::Lacks::everything()}}) {
    shim::configure(settings);
    const auto stored = [&] { return model.version_in(disk / "final"); };
    for (const Writer writer : {Writer::collective, Writer::direct}) {
      model.save_as(disk / "final", 1);
      refusals += count_refusals([&] { model.save_as(disk / "final", 2, writer); }, stored);
    }
    Checkpointer run(mesh, {.dir = disk / "run", .keep_last_n = 1, .storage = Model::storage()});
    run.save(1, model.at(1));
    run.wait();
    const auto save_step = [&] {
      run.save(2, model.at(2));
      run.wait();
    };
    refusals += count_refusals(save_step, [&] { return run.restore(model.poisoned()) ? model.version() : 0; });
    run.close();
    wipe();
  }
  EXPECT_GT(refusals, 9);
  print_count(fmt::format("{} saves refused by a really full disk", refusals));
}

TEST_F(FullDisk, ThatFillsUpDuringTheSaveFailsItOnAllRanks) {
  model.save_as(disk / "final", 1);
  for (const Writer writer : {Writer::collective, Writer::direct}) {
    const ProgressCallback fill_at_start = [&](const Progress& progress) {
      if (rank() == 0 && progress.bytes_done == 0) fill(disk / "filler", 0);
    };
    const SaveOptions options{
        .overwrite = true, .writer = writer, .progress = fill_at_start, .storage = Model::storage()};
    EXPECT_TRUE(fails_everywhere(ErrorCode::no_space, [&] { save(disk / "final", model.at(2), options); }));
    EXPECT_EQ(model.version_in(disk / "final"), 1);
    on_rank_zero([&] { std::filesystem::remove(disk / "filler"); });
  }
}

TEST_F(FullDisk, ThatADeadSaveHasFilledTakesTheNextSave) {
  model.save_as(disk / "final", 1);
  for (const char* leftover :
       {"final.partial-0123456789abcdef", "final.old-0123456789abcdef", ".trash-0123456789abcdef"}) {
    on_rank_zero([&] {
      std::filesystem::create_directory(disk / leftover);
      fill(disk / leftover / "state.h5", 0);
    });
    model.save_as(disk / "final", 2);
    EXPECT_EQ(list_directory(disk), std::vector<std::string>{"final"});
  }
}

TEST_F(FullDisk, RefusesPartFilesThatFitOnlyOneByOneBeforeAnyIsWritten) {
  Shard quarter(mesh, DType::uint8, {static_cast<std::int64_t>(std::filesystem::space(disk).capacity / 4)}, "x");
  State state(mesh);
  for (const char* name : {"a", "b", "c", "d", "e", "f"}) state.add(name, quarter.tensor());
  for (const Writer writer : {Writer::collective, Writer::direct}) {
    const ProgressCallback nothing_written = [](const Progress& progress) { EXPECT_EQ(progress.bytes_done, 0); };
    const SaveOptions options{.writer = writer, .progress = nothing_written, .storage = {.part_files = 3}};
    EXPECT_TRUE(fails_everywhere(ErrorCode::no_space, [&] { save(disk / "final", state, options); }));
  }
}

TEST_F(FullDisk, TakesACappedBackgroundSaveThatFits) {
  Shard most(mesh, DType::uint8, {static_cast<std::int64_t>(std::filesystem::space(disk).capacity * 2 / 3)}, "x");
  const State state = State(mesh).add("most", most.tensor());
  Checkpointer run(mesh, {.dir = disk / "run", .max_staging_bytes = 0});
  run.save(1, state);
  most.poison();
  EXPECT_EQ(run.restore(state), 1);
  EXPECT_TRUE(most.holds_pattern());
}

TEST_F(FullDisk, CanStillBeRead) {
  Checkpointer(mesh, {.dir = disk / "run", .storage = Model::storage()}).save(1, model.at(1));
  on_rank_zero([&] { fill(disk / "filler", 0); });
  Checkpointer reader(mesh, {.dir = disk / "run", .read_only = true});
  EXPECT_EQ(reader.restore(model.poisoned()), 1);
  EXPECT_EQ(model.version(), 1);
}

}  // namespace
}  // namespace meshckpt::test
