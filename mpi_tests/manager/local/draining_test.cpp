#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "manager/local/local_test.hpp"
#include "meshckpt/reader.hpp"
#include "meshckpt/verify.hpp"

namespace meshckpt::test {
namespace {

using LocalDraining = LocalTest;
using LocalFailures = LocalTest;

/// A test double for a full disk: while it lives, no file of this rank grows past a page.
class NoRoom {
 public:
  explicit NoRoom(bool applies) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    ::getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit small{4096, before_.rlim_max};
    if (applies) ::setrlimit(RLIMIT_FSIZE, &small);
  }
  ~NoRoom() {
    ::setrlimit(RLIMIT_FSIZE, &before_);
    (void)std::signal(SIGXFSZ, handler_);
  }
  NoRoom(const NoRoom&) = delete;
  NoRoom& operator=(const NoRoom&) = delete;

 private:
  rlimit before_{};
  sighandler_t handler_;
};

TEST_F(LocalDraining, CloseMakesTheNewestLocalStepACheckpointAndFreesTheHosts) {
  Steps announced;
  CheckpointerOptions given = options();
  given.on_durable = [&](std::int64_t step, const std::filesystem::path&) { announced.push_back(step); };
  Checkpointer checkpointer(mesh, given);
  offer(checkpointer, {1, 2});
  train_to(3);
  checkpointer.save(3, state, {.metrics = {{"loss", 0.25}}});
  poison();
  checkpointer.close();
  EXPECT_EQ(checkpointer.steps(), Steps{3});
  EXPECT_EQ(checkpointer.last_report()->step, 3);
  EXPECT_EQ(announced, rank() == 0 ? Steps{3} : Steps{});
  EXPECT_TRUE(stored_whole(3));
  EXPECT_TRUE(verify(mesh, step_path(3)).damaged.empty());
  EXPECT_EQ(Reader(step_path(3)).metadata().metrics, (Metrics{{"loss", 0.25}}));
  EXPECT_EQ(files_on(rank()).size(), 0U);
}

TEST_F(LocalDraining, FewerRanksDrainWhatTheHostsThatAreLeftHave) {
  run_and_die({1, 2});
  lose(0);
  spoil(2, 1);
  MPI_Comm left = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank() > 0 ? 0 : MPI_UNDEFINED, 0, &left);
  if (left != MPI_COMM_NULL) {
    const Mesh smaller = mesh_of(left, {{"x", -1}});
    pretend_hosts(smaller, {1, 2, 3});
    Checkpointer(smaller, options()).close();
    MPI_Comm_free(&left);
  }
  barrier();
  EXPECT_EQ(Reader(step_path(2)).metadata().ranks, 4);
  EXPECT_TRUE(stored_whole(2));
}

TEST_F(LocalDraining, AFailedDrainThrowsAndKeepsTheLocalData) {
  Checkpointer checkpointer(mesh, options());
  offer(checkpointer, {1, 2});
  checkpointer.wait();
  {
    const NoRoom no_room(true);
    const std::optional<Error> error = error_of([&] { checkpointer.close(); });
    EXPECT_TRUE(error && std::string(error->what()).find("step_00000002") != std::string::npos);
  }
  EXPECT_EQ(visible_names(), std::vector<std::string>{});
  EXPECT_EQ(resumed_step(), 2);
}

TEST_F(LocalDraining, AStepThatOtherHostsMayCompleteIsKept) {
  run_and_die(with_shared(at_steps({1})), {1, 2});
  place_ranks({0, 0, 4, 4});
  Checkpointer(mesh, options()).close();
  EXPECT_TRUE(any_warned("local step 2 is not whole"));
  EXPECT_EQ(files_on(0).size(), 1U);
  place_ranks({0, 0, 2, 3});
  EXPECT_EQ(resumed_step(), 2);
}

TEST_F(LocalFailures, AMissingFolderOnOneHostDropsTheStepEverywhereAndNoSharedSaveFails) {
  Checkpointer checkpointer(mesh, with_shared(every_n_steps(3)));
  offer(checkpointer, {1});
  checkpointer.wait();
  on_rank_zero([&] { std::filesystem::remove_all(folder_of(2)); });
  EXPECT_EQ(offer(checkpointer, count_up(2, 8)), (Steps{3, 6}));
  checkpointer.wait();
  EXPECT_EQ(checkpointer.local_steps(), Steps{1});
  EXPECT_TRUE(stored_whole(6));
  EXPECT_TRUE(any_warned("local step 2 is dropped"));
  EXPECT_TRUE(any_warned("there is no such folder, on host"));
  EXPECT_TRUE(any_warned("4 in a row"));
  EXPECT_FALSE(any_warned("5 in a row"));

  on_rank_zero([&] { std::filesystem::create_directory(folder_of(2)); });
  offer(checkpointer, {8});
  checkpointer.wait();
  EXPECT_EQ(checkpointer.local_steps(), (Steps{1, 8}));
}

TEST_F(LocalFailures, AFullFolderIsAWarningAndLeavesNoFile) {
  Checkpointer checkpointer(mesh, options());
  {
    const NoRoom no_room(rank() == 3);
    offer(checkpointer, {1, 2});
    checkpointer.wait();
  }
  EXPECT_TRUE(any_warned("local step 1 is dropped"));
  EXPECT_EQ(files_on(3).size(), 0U);
  EXPECT_EQ(checkpointer.local_steps(), Steps{});
  EXPECT_EQ(checkpointer.last_local_report(), std::nullopt);
}

TEST_F(LocalFailures, FilesThatAreTruncatedUnderALiveJobAreReplaced) {
  Checkpointer checkpointer(mesh, options());
  offer(checkpointer, {1, 2, 3});
  checkpointer.wait();
  for (const std::filesystem::path& file : files_on(rank())) std::filesystem::resize_file(file, 10);
  offer(checkpointer, {4, 5, 6});
  EXPECT_EQ(checkpointer.restore(state, {.step = 5}), 5);
  EXPECT_TRUE(holds(5));
}

TEST_F(LocalFailures, AFolderThatOthersCouldWriteToIsNeitherReadNorWritten) {
  run_and_die({1});
  const std::filesystem::path users = folder_of(rank()) / ("meshckpt-" + std::to_string(::geteuid()));
  if (::geteuid() == 0 && rank() % 2 == 0) {
    EXPECT_EQ(::chown(users.c_str(), 65534, 65534), 0);
  } else {
    std::filesystem::permissions(users, std::filesystem::perms::all);
  }
  const std::vector<std::filesystem::path> before = files_on(rank());
  Checkpointer checkpointer(mesh, options());
  EXPECT_EQ(checkpointer.restore(state), std::nullopt);
  offer(checkpointer, {2});
  checkpointer.close();
  EXPECT_TRUE(any_warned("alone, on host"));
  EXPECT_TRUE(any_warned("local step 2 is dropped"));
  EXPECT_EQ(files_on(rank()), before);
}

TEST_F(LocalFailures, FewerHostsThanCopiesIsOneWarning) {
  place_ranks({0, 0, 0, 0});
  run_and_die({1, 2});
  EXPECT_TRUE(any_warned("1 of 2 copies"));
  EXPECT_LE(std::ranges::count(log->text, '\n'), 1);
  EXPECT_EQ(resumed_step(), 2);
}

TEST_F(LocalFailures, AnotherVersionsFolderIsIgnoredAndLeftAlone) {
  run_and_die({1});
  std::filesystem::path newer = files_on(rank()).at(0).parent_path();
  std::filesystem::rename(files_on(rank()).at(0).parent_path(), newer.replace_extension(".v2"));
  const std::vector<std::filesystem::path> before = files_on(rank());
  EXPECT_EQ(resumed_step(), -1);
  Checkpointer checkpointer(mesh, options());
  offer(checkpointer, {1});
  checkpointer.close();
  EXPECT_EQ(files_on(rank()), before);
  EXPECT_EQ(log->text, "");
}

}  // namespace
}  // namespace meshckpt::test
