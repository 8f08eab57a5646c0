#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/host_name.hpp"
#include "engine/engine_test.hpp"
#include "harness/environment.hpp"

namespace meshckpt::test {
namespace {

class Settings : public EngineTest {
 protected:
  /// Only rank 0 has the variables, and only while the mesh is made.
  static Mesh mesh_with(const Variables::Map& values, const MeshOptions& options = {}) {
    const Variables variables(rank() == 0 ? values : Variables::Map());
    return {MPI_COMM_WORLD, {{"x", -1}}, options};
  }

  SaveReport save_with(const Variables::Map& values, SaveOptions options = {}) {
    Shard first = weights();
    Shard second = weights("x", 1);
    options.overwrite = true;
    return save(path, State(mesh_with(values)).add("w", first.tensor()).add("v", second.tensor()), options);
  }

  /// What rank 0 prints in a save.
  std::string printed_with(const Variables::Map& values) {
    ::testing::internal::CaptureStderr();
    save_with(values);
    return gather_all(::testing::internal::GetCapturedStderr()).front();
  }
};

TEST_F(Settings, SuitTheRealFileSystemOfTheTestCluster) {
  const std::map<std::string, std::string> names = {
      {"glusterfs", "GlusterFS"}, {"moosefs", "MooseFS"}, {"cephfs", "CephFS"}};
  const char* const mounted = std::getenv("CLUSTER_FILE_SYSTEM");  // NOLINT(concurrency-mt-unsafe): no thread sets it
  const std::string reason = save_with({}).writer_reason;
  for (const auto& [kind, name] : names) {
    EXPECT_EQ(reason.find(name) != std::string::npos, mounted != nullptr && mounted == kind) << reason;
  }
}

TEST_F(Settings, ComeFromTheEnvironmentOfRankZero) {
  const SaveReport report = save_with({{"MESHCKPT_WRITER", "collective"},
                                       {"MESHCKPT_BLOCK_BYTES", "4KiB"},
                                       {"MESHCKPT_TRANSFER_BYTES", "64KiB"},
                                       {"MESHCKPT_ALIGNMENT", "4MiB"},
                                       {"MESHCKPT_PART_FILES", "2"},
                                       {"MESHCKPT_WRITERS_PER_NODE", "1"},
                                       {"MESHCKPT_MPI_HINTS", "a=1,b=2"},
                                       {"MESHCKPT_SUIT_FILE_SYSTEM", "false"},
                                       {"MESHCKPT_DEADLINE", "2h"}});
  EXPECT_EQ(report.writer, "collective");
  EXPECT_EQ(report.writer_reason, "MESHCKPT_WRITER asks for it");
  std::map<std::string, std::string> values;
  for (const auto& [option, setting] : report.settings) values[option] = setting.value;
  EXPECT_EQ(values, (Variables::Map{{"writer", "collective"},
                                    {"block_bytes", "4KiB"},
                                    {"transfer_bytes", "64KiB"},
                                    {"alignment", "4MiB"},
                                    {"part_files", "2"},
                                    {"writers_per_node", "1"},
                                    {"mpi_hints", "a=1,b=2"},
                                    {"suit_file_system", "false"},
                                    {"deadline", "7200s"},
                                    {"log", "warning"}}));
  EXPECT_EQ(report.settings.at("alignment").reason, "MESHCKPT_ALIGNMENT asks for it");
  EXPECT_GE(std::filesystem::file_size(path / "part-0001.h5"), 4 << 20);
  EXPECT_TRUE(holds_weights(path));
}

TEST_F(Settings, GiveWayToTheProgram) {
  const SaveReport report = save_with({{"MESHCKPT_WRITER", "collective"}, {"MESHCKPT_BLOCK_BYTES", "4KiB"}},
                                      {.writer = Writer::direct, .storage = {.block_bytes = 8192}});
  EXPECT_EQ(report.writer, "direct");
  EXPECT_EQ(report.settings.at("block_bytes").value, "8KiB");
  EXPECT_EQ(report.settings.at("block_bytes").reason, "the options ask for it");
  const Mesh patient = mesh_with({{"MESHCKPT_DEADLINE", "2h"}}, {.deadline = std::chrono::seconds(99)});
  EXPECT_EQ(patient.settings().at("deadline").value, "99s");
}

TEST_F(Settings, ReachARestore) {
  save_with({});
  Shard target = weights();
  const State state = State(mesh_with({{"MESHCKPT_DIRECT_IO", "off"}})).add("w", target.tensor());
  EXPECT_EQ(restore(path, state, validating(contains_state)).settings.at("direct_io").value, "false");
}

TEST_F(Settings, AWriterThatCannotRunIsNoError) {
  Shard shard = weights();
  const Mesh tuned = mesh_with({{"MESHCKPT_WRITER", "collective"}});
  Checkpointer checkpointer(tuned, {.dir = scratch() / "run"});
  checkpointer.save(1, State(tuned).add("w", shard.tensor()));
  checkpointer.close();
  EXPECT_EQ(checkpointer.last_report()->writer, "direct");
  path = scratch() / "with:colon";
  EXPECT_EQ(save_with({{"MESHCKPT_WRITER", "collective"}}).writer, "direct");
}

TEST_F(Settings, TakeTheUsualSpellings) {
  for (const char* size : {"2097152", "2048K", "2m", "2 MB", " 2MiB\r", "0.001953125GiB"}) {
    EXPECT_EQ(save_with({{"MESHCKPT_TRANSFER_BYTES", size}}).settings.at("transfer_bytes").value, "2MiB") << size;
  }
  for (const char* time : {"5400", "5400s", "90min", "90m", "1.5H"}) {
    EXPECT_EQ(mesh_with({{"MESHCKPT_DEADLINE", time}}).settings().at("deadline").value, "5400s") << time;
  }
  EXPECT_EQ(mesh_with({{"MESHCKPT_LOG", "INFO"}}).settings().at("log").value, "info");
  EXPECT_EQ(mesh_with({{"MESHCKPT_LOG", ""}}).settings().at("log").reason, "it is the default");
}

TEST_F(Settings, ABadValueIsTheSameErrorOnEveryRank) {
  const std::vector<std::array<std::string, 3>> cases = {{"MESHCKPT_WRITER", "fast", "automatic, collective, direct"},
                                                         {"MESHCKPT_LOG", "loud", "info, warning, error"},
                                                         {"MESHCKPT_DEADLINE", "0", "above zero"},
                                                         {"MESHCKPT_DEADLINE", "nan", "above zero"},
                                                         {"MESHCKPT_DEADLINE", "00:30:00", "30min"},
                                                         {"MESHCKPT_ALIGNMENT", "3MiB", "power of two"},
                                                         {"MESHCKPT_ALIGNMENT", "-4096", "a size"},
                                                         {"MESHCKPT_BLOCK_BYTES", "1e30", "a size"},
                                                         {"MESHCKPT_TRANSFER_BYTES", "4 apples", "a size"},
                                                         {"MESHCKPT_PART_FILES", "2.5", "whole number"},
                                                         {"MESHCKPT_PART_FILES", "1000", "from 1 to 256"},
                                                         {"MESHCKPT_MPI_HINTS", "romio", "pairs"},
                                                         {"MESHCKPT_DIRECT_IO", "maybe", "true, false"}};
  for (const auto& it : cases) {
    EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument,
                                 [&] {
                                   mesh_with({{it[0], it[1]}});
                                 },
                                 {it[0], it[1], it[2]}));
  }
}

TEST_F(Settings, ThoseOfOtherRanksDoNotCount) {
  const Variables variables(rank() == 0 ? Variables::Map() : Variables::Map{{"MESHCKPT_WRITER", "fast"}});
  EXPECT_NO_THROW(save_with({}));
}

TEST_F(Settings, AMisspeltNameIsAWarning) {
  EXPECT_NE(printed_with({{"MESHCKPT_ALIGNEMENT", "1MiB"}}).find("closest: MESHCKPT_ALIGNMENT"), std::string::npos);
}

TEST_F(Settings, TheLogLevelSaysWhatIsPrinted) {
  EXPECT_EQ(printed_with({{"MESHCKPT_BUILD_DIR", "x"}, {"MESHCKPT_ROOT", "x"}, {"MESHCKPT_DIR", "x"}}), "");
  EXPECT_EQ(printed_with({{"MESHCKPT_LOG", "error"}, {"MESHCKPT_ALIGNEMENT", "1MiB"}}), "");
  const std::string line = printed_with({{"MESHCKPT_LOG", "info"}});
  EXPECT_TRUE(line.starts_with("meshckpt: saved " + path.string())) << line;
  EXPECT_EQ(std::ranges::count(line, '\n'), 1);
}

using JobView = EngineTest;

TEST_F(JobView, NamesTheSlowestRankOfEachPhase) {
  Shard shard = weights();
  const State state = state_of(shard.tensor());
  for (const Report& report : {Report(save(path, state)), Report(restore(path, state))}) {
    EXPECT_TRUE(report.slowest.contains("plan"));
    const auto hosts = gather_all(internal::host_name());
    for (const auto& [phase, slowest] : report.slowest) {
      const auto nanoseconds = [](double seconds) { return static_cast<std::int64_t>(seconds * 1e9); };
      const Shape all =
          gather_numbers(report.phase_seconds.contains(phase) ? nanoseconds(report.phase_seconds.at(phase)) : 0);
      EXPECT_EQ(nanoseconds(slowest.seconds), std::ranges::max(all)) << phase;
      EXPECT_EQ(all.at(slowest.rank), std::ranges::max(all)) << phase;
      EXPECT_EQ(slowest.host, hosts.at(slowest.rank));
    }
  }
}

TEST_F(JobView, ProgressHasTheTotalOfAllRanks) {
  Shard shard = weights();
  const State state = state_of(shard.tensor());
  Progress last;
  const auto keep = [&](const Progress& progress) { last = progress; };
  const auto expect_totals = [&] {
    EXPECT_EQ(last.job_bytes_total, 300 << 10);
    EXPECT_EQ(sum_over_ranks(std::exchange(last, {}).bytes_total), 300 << 10);
  };
  save(path, state, {.progress = keep, .storage = small_blocks()});
  expect_totals();
  restore(path, state, {.progress = keep});
  expect_totals();
  EXPECT_TRUE(verify(mesh, path, {.progress = keep}).ok());
  expect_totals();
}

}  // namespace
}  // namespace meshckpt::test
