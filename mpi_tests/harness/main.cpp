// The main of every test program. All ranks run all tests, and rank 0 reports for all of them.
//
//   --thread-level=LEVEL or MESHCKPT_TEST_THREAD_LEVEL   none (no MPI), single, funneled, serialized, multiple
//   (default) MESHCKPT_TEST_PATIENCE                               seconds that a rank which failed waits for the
//   others

#include <gtest/gtest.h>
#include <mpi.h>

#include <cstdlib>
#include <iostream>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "group/carried/lifetime.hpp"
#include "harness/files.hpp"
#include "harness/world.hpp"

namespace meshckpt::test {
namespace {

std::string setting(const char* variable, const char* otherwise) {
  const char* value =
      std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): nothing changes the environment meanwhile
  return value != nullptr ? value : otherwise;
}

/// Brings the ranks together after each test. A rank that failed may have left the others inside a collective call,
/// so it does not wait long before it ends the job.
class RankKeeper : public ::testing::EmptyTestEventListener {
  void OnTestStart(const ::testing::TestInfo& /*test*/) override { detail::choose_scratch(); }

  void OnTestPartResult(const ::testing::TestPartResult& result) override {
    if (!result.failed()) return;
    const std::scoped_lock lock(mutex_);
    failures_ += ::testing::PrintToString(result) + "\n";
  }

  void OnTestEnd(const ::testing::TestInfo& test) override {
    const std::chrono::seconds patience(failures_.empty() ? 600 : std::stoi(setting("MESHCKPT_TEST_PATIENCE", "20")));
    if (!detail::meet_after_test(patience)) {
      std::cerr << test.test_suite_name() << "." << test.name() << ": rank " << rank()
                << " has left the test, but others have not; ending the job\n"
                << failures_ << std::flush;
      MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
    detail::remove_scratch();
    report(gather_all(failures_));
    failures_.clear();
  }

  static void report(const std::vector<std::string>& failures) {
    if (rank() != 0) return;
    for (int other = 1; other < ranks(); ++other) {
      if (failures[other].empty()) continue;
      ADD_FAILURE() << "on rank " << other << (failures[other] == failures[0] ? " too" : ":\n" + failures[other]);
    }
  }

  std::mutex mutex_;
  std::string failures_;
};

std::string chosen_thread_level(int argc, char** argv) {
  constexpr std::string_view flag = "--thread-level=";
  for (const std::string_view argument : std::span(argv, argc)) {
    if (argument.starts_with(flag)) return std::string(argument.substr(flag.size()));
  }
  return setting("MESHCKPT_TEST_THREAD_LEVEL", "multiple");
}

bool start_mpi(const std::string& level) {
  const std::map<std::string, int> levels = {{"single", MPI_THREAD_SINGLE},
                                             {"funneled", MPI_THREAD_FUNNELED},
                                             {"serialized", MPI_THREAD_SERIALIZED},
                                             {"multiple", MPI_THREAD_MULTIPLE}};
  if (!levels.contains(level)) return false;
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, levels.at(level), &provided);
  detail::open_world();
  return true;
}

int run_tests(int argc, char** argv) {
  ::testing::InitGoogleTest(&argc, argv);
  ::testing::TestEventListeners& listeners = ::testing::UnitTest::GetInstance()->listeners();
  if (rank() != 0) {
    delete listeners.Release(listeners.default_result_printer());
    delete listeners.Release(listeners.default_xml_generator());
  }
  listeners.Append(new RankKeeper);
  return RUN_ALL_TESTS();
}

}  // namespace
}  // namespace meshckpt::test

int main(int argc, char** argv) {
  namespace test = meshckpt::test;
  const std::string level = test::chosen_thread_level(argc, argv);
  if (level == "none") return test::run_tests(argc, argv);
  if (!test::start_mpi(level)) {
    std::cerr << "unknown thread level: " << level << "\n";
    return EXIT_FAILURE;
  }
  const int status = test::run_tests(argc, argv);
  meshckpt::internal::end_networks(/*succeeded=*/true);
  test::detail::close_world();
  MPI_Finalize();
  return status;
}
