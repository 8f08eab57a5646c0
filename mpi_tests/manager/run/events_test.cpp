#include <thread>

#include "manager/support.hpp"

namespace meshckpt::test {
namespace {

class Events : public ::testing::TestWithParam<bool> {
 protected:
  [[nodiscard]] std::vector<LogRecord> records_of(const std::string& event) {
    const std::scoped_lock lock(mutex);
    std::vector<LogRecord> found;
    for (const LogRecord& record : records) {
      if (record.fields.contains("event") && std::get<std::string>(record.fields.at("event")) == event) {
        found.push_back(record);
      }
    }
    return found;
  }

  [[nodiscard]] Steps steps_of(const std::string& event) {
    Steps steps;
    for (const LogRecord& record : records_of(event)) steps.push_back(std::get<std::int64_t>(record.fields.at("step")));
    return steps;
  }

  std::mutex mutex;
  std::vector<LogRecord> records;
  Mesh mesh{MPI_COMM_WORLD, {{"x", -1}}, {.log_records = [this](const LogRecord& record) {
              const std::scoped_lock lock(mutex);
              records.push_back(record);
            }}};
  Shard shard{mesh, DType::float32, {64, 16}, "x"};
  State state = State(mesh).add("w", shard.tensor());
  CheckpointerOptions options{.dir = scratch() / "run", .background = GetParam()};
};

TEST_P(Events, TellWhatBecameOfEachStep) {
  Checkpointer first(mesh, options);
  EXPECT_EQ(first.restore(state), std::nullopt);
  for (const int step : {1, 2, 3}) first.save(step, state);
  first.close();
  Checkpointer second(mesh, options);
  second.restore(state, {.step = 2});
  second.roll_back(2);
  second.close();

  if (rank() != 0) {
    EXPECT_TRUE(records.empty());
    return;
  }
  EXPECT_EQ(records_of("new_run").size(), 1);
  ASSERT_EQ(steps_of("saved"), Steps({1, 2, 3}));
  ASSERT_EQ(steps_of("restored"), Steps{2});
  ASSERT_EQ(steps_of("deleted"), Steps({1, 3}));
  EXPECT_GT(std::get<std::int64_t>(records_of("deleted").at(0).fields.at("bytes")), 4096);
  for (const LogRecord& record : {records_of("saved").at(1), records_of("restored").at(0)}) {
    const auto real = [&](const char* name) { return std::get<double>(record.fields.at(name)); };
    EXPECT_EQ(record.level, LogLevel::info);
    EXPECT_EQ(std::get<std::string>(record.fields.at("path")), second.path(2).string());
    EXPECT_EQ(std::get<std::string>(record.fields.at("tier")), "shared");
    EXPECT_EQ(std::get<std::int64_t>(record.fields.at("bytes")), 4096);
    EXPECT_DOUBLE_EQ(real("bytes_per_second") * real("seconds"), 4096);
    EXPECT_TRUE(real("stall_seconds") > 0 && real("stall_seconds") <= real("seconds"));
    for (const char* phrase : {"step 2", " KiB", "/s", "stall", "tier shared"}) {
      EXPECT_NE(record.message.find(phrase), std::string::npos) << record.message;
    }
  }
}

TEST_P(Events, TellOfASaveBeforeTheDeletionThatItAllows) {
  options.keep_last_n = 1;
  Checkpointer checkpointer(mesh, options);
  for (int step = 1; step <= 5; ++step) checkpointer.save(step, state);
  checkpointer.close();

  if (rank() != 0) return;
  Steps told;
  for (const LogRecord& record : records) {
    if (record.fields.contains("step")) told.push_back(std::get<std::int64_t>(record.fields.at("step")));
  }
  EXPECT_EQ(told, Steps({1, 2, 1, 3, 2, 4, 3, 5, 4}));
}

TEST_P(Events, TheStallIncludesTheMakingOfTheState) {
  Checkpointer checkpointer(mesh, options);
  checkpointer.save(1, [&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    return state;
  });
  checkpointer.close();
  const StepReport report = checkpointer.last_report().value();
  EXPECT_GE(report.stall_seconds, 0.2);
  EXPECT_GE(report.seconds, report.stall_seconds);
  EXPECT_GE(report.slowest.at("stall").seconds, report.stall_seconds);
}

INSTANTIATE_TEST_SUITE_P(Modes, Events, ::testing::Bool(),
                         [](const auto& mode) { return mode.param ? "background" : "blocking"; });

}  // namespace
}  // namespace meshckpt::test
