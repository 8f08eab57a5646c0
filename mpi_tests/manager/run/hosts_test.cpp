// These can fail only where the ranks' hosts have caches of their own, as under scripts/test cluster.

#include "manager/support.hpp"

namespace meshckpt::test {
namespace {

class RunOnHosts : public RunTest, public ::testing::WithParamInterface<Writer> {
 protected:
  [[nodiscard]] CheckpointerOptions options() const {
    return {.dir = dir, .background = GetParam() == Writer::direct, .writer = GetParam()};
  }

  /// Every host has just read the step that had this number before.
  void expect_new_step_two_to_restore(Checkpointer& checkpointer) {
    train_to(22);
    checkpointer.save(2, state);
    checkpointer.wait();
    poison();
    EXPECT_EQ(checkpointer.restore(state), 2);
    EXPECT_TRUE(holds(22));
  }
};
INSTANTIATE_TEST_SUITE_P(Writers, RunOnHosts, ::testing::Values(Writer::collective, Writer::direct));

TEST_P(RunOnHosts, AStepThatIsSavedAgainAfterARollBackRestores) {
  Checkpointer checkpointer(mesh, options());
  offer(checkpointer, {1, 2});
  EXPECT_EQ(checkpointer.restore(state), 2);
  checkpointer.roll_back(1);
  expect_new_step_two_to_restore(checkpointer);
  EXPECT_EQ(visible_names(), (std::vector<std::string>{"step_00000001", "step_00000002"}));
}

TEST_P(RunOnHosts, AStepThatIsSavedAgainAfterItWasSetAsideRestores) {
  Checkpointer checkpointer(mesh, options());
  offer(checkpointer, {1, 2});
  checkpointer.wait();
  damage(2);
  EXPECT_EQ(checkpointer.restore(state), 1);
  expect_new_step_two_to_restore(checkpointer);
  EXPECT_EQ(visible_names(), (std::vector<std::string>{"step_00000001", "step_00000002", "step_00000002.damaged-ID"}));
}

TEST_P(RunOnHosts, AJobLearnsAtOnceThatOneOnAnotherHostHasTakenOver) {
  const Mesh alone = mesh_of(MPI_COMM_SELF, {{"x", 1}});
  Checkpointer earlier(mesh, options());
  offer(earlier, {1});
  earlier.wait();
  if (rank() == ranks() - 1) Checkpointer(alone, options()).close();
  barrier();
  const auto save_next = [&] {
    offer(earlier, {2});
    earlier.wait();
  };
  EXPECT_TRUE(fails_everywhere(ErrorCode::conflict, save_next));
  EXPECT_EQ(earlier.steps(), Steps{1});
}

}  // namespace
}  // namespace meshckpt::test
