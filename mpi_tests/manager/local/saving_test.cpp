#include <thread>

#include "manager/local/local_test.hpp"

namespace meshckpt::test {
namespace {

using LocalSaving = LocalTest;

TEST_F(LocalSaving, OnlySharedSavesAreDurableAndEachTierKeepsItsOwn) {
  CheckpointerOptions given = with_shared(every_n_steps(5));
  given.local.save_policy = every_n_steps(2);
  Checkpointer checkpointer(mesh, given);
  EXPECT_EQ(offer(checkpointer, count_up(1, 14)), (Steps{5, 10}));
  checkpointer.wait();
  EXPECT_EQ(checkpointer.steps(), (Steps{5, 10}));
  EXPECT_EQ(checkpointer.latest_step(), 10);
  EXPECT_EQ(checkpointer.local_steps(), (Steps{10, 12}));
  EXPECT_EQ(checkpointer.last_report()->step, 10);
  EXPECT_EQ(checkpointer.last_report()->tier, "shared");
  EXPECT_EQ(checkpointer.last_local_report()->step, 12);
  EXPECT_EQ(checkpointer.last_local_report()->tier, "local");
  EXPECT_TRUE(stored_whole(5));
  EXPECT_TRUE(stored_whole(10));
  EXPECT_EQ(log->text, "");
}

TEST_F(LocalSaving, EveryModeSavesTheValuesOfItsStepInBothTiers) {
  std::int64_t step = 0;
  for (const bool is_on_disk : {false, true}) {
    if (is_on_disk) hosts_root = scratch() / "hosts";
    place_ranks({0, 0, 1, 1});
    for (const auto& [background, borrow] : {std::pair(false, false), {true, false}, {true, true}}) {
      CheckpointerOptions given = with_shared(every_n_steps(4));
      given.background = background;
      given.borrow = borrow;
      Checkpointer checkpointer(mesh, given);
      for (const std::int64_t end = step + 8; step < end;) {
        train_to(++step);
        checkpointer.save(step, state);
        checkpointer.wait_until_staged();
        EXPECT_TRUE(checkpointer.staged());
        poison();
      }
      for (const std::int64_t kept : {step - 1, step}) {
        EXPECT_EQ(checkpointer.restore(state, {.step = kept}), kept);
        EXPECT_EQ(checkpointer.last_restore_report()->tier, "local");
        EXPECT_TRUE(holds(kept));
      }
      EXPECT_TRUE(stored_whole(step - 4));
      EXPECT_TRUE(stored_whole(step));
    }
  }
  EXPECT_EQ(log->text, "");
}

TEST_F(LocalSaving, AHostHoldsTheKeptStepsAndOneMoreInPrivateFiles) {
  Checkpointer checkpointer(mesh, options());
  offer(checkpointer, count_up(1, 9));
  checkpointer.wait();
  std::int64_t bytes = 0;
  EXPECT_EQ(files_on(rank()).size(), 3U);
  for (const std::filesystem::path& file : files_on(rank())) {
    bytes += static_cast<std::int64_t>(std::filesystem::file_size(file));
    for (const std::filesystem::path& path : {file, file.parent_path(), file.parent_path().parent_path()}) {
      EXPECT_EQ(status(path).permissions() & ~std::filesystem::perms::owner_all, std::filesystem::perms::none);
    }
  }
  const std::int64_t records = 4 * 3 * 8192;
  EXPECT_LE(sum_over_ranks(bytes), 3 * 2 * checkpointer.last_local_report()->bytes + records);
}

TEST_F(LocalSaving, OnlyWhatNoOtherHostHoldsIsSent) {
  const auto sent_for = [&](const Tensor& tensor, int copies) {
    CheckpointerOptions given = options();
    given.dir = scratch() / "traffic";
    given.local.copies = copies;
    Checkpointer checkpointer(mesh, given);
    checkpointer.save(1, State(mesh).add("w", tensor));
    checkpointer.wait();
    const StepReport report = checkpointer.last_local_report().value();
    EXPECT_EQ(sum_over_ranks(report.storage_bytes), copies * report.bytes);
    checkpointer.abandon();
    return static_cast<double>(sum_over_ranks(report.sent_bytes)) / static_cast<double>(report.bytes);
  };
  EXPECT_EQ(sent_for(Shard(mesh, DType::int64, {64, 512}, "-").tensor(), 3), 0);
  EXPECT_EQ(sent_for(Shard(mesh, DType::int64, {64, 512}, "model").tensor(), 2), 0);
  EXPECT_EQ(sent_for(Shard(mesh, DType::int64, {64, 512}, "model").tensor(), 3), 1);
  EXPECT_EQ(sent_for(Shard(mesh, DType::int64, {64, 512}, "data+model").tensor(), 2), 1);
}

TEST_F(LocalSaving, ATwinThatDiffersInOneBitGetsItsOwnersCopy) {
  Shard large(mesh, DType::int64, {64, 512}, "-");
  const State drifting = State(mesh).add("w", large.tensor());
  for (std::size_t at = 0; at < large.bytes().size(); at += 4096) large.bytes()[at] ^= std::byte(rank());
  Checkpointer checkpointer(mesh, options());
  checkpointer.save(1, drifting);
  checkpointer.restore(drifting);
  const Bytes restored = large.bytes();
  lose(1);
  lose(3);
  large.poison();
  EXPECT_EQ(checkpointer.restore(drifting), 1);
  EXPECT_TRUE(same_bits(large.bytes(), restored));
}

TEST_F(LocalSaving, AFalseReplicaComesFromOneGroup) {
  Shard experts(mesh, DType::int64, {64, 512}, "-", rank());
  const State differing = State(mesh).add("experts", experts.tensor());
  Checkpointer checkpointer(mesh, options());
  checkpointer.save(1, differing);
  checkpointer.restore(differing);
  EXPECT_TRUE(experts.holds_pattern(0));
  EXPECT_TRUE(any_warned("experts"));
}

TEST_F(LocalSaving, AStepOfBothTiersIsTakenFromTheCallerOnce) {
  struct Counting : TextSavable {
    [[nodiscard]] Bytes get_state() const override {
      ++calls;
      return {};
    }
    mutable int calls = 0;
  } counting;
  state.add_per_rank("counting", counting);
  Checkpointer checkpointer(mesh, with_shared(every_n_steps(1)));
  offer(checkpointer, {1});
  poison();
  checkpointer.wait();
  EXPECT_EQ(counting.calls, 1);
  if (saves_in_background()) {
    EXPECT_EQ(checkpointer.last_report()->staged_bytes, 0);
  }
  EXPECT_TRUE(stored_whole(1));
}

TEST_F(LocalSaving, ASlowSharedSaveHoldsUpNoLocalOneAndKeepsItsOwnBytes) {
  Checkpointer checkpointer(mesh, with_shared(at_steps({1})));
  Gate gate;
  train_to(1);
  checkpointer.save(1, state, {.progress = gate.callback()});
  offer(checkpointer, count_up(2, 10));
  while (checkpointer.local_steps() != Steps{8, 9}) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  EXPECT_EQ(checkpointer.steps(), Steps{});
  gate.open();
  checkpointer.wait();
  EXPECT_TRUE(stored_whole(1));
  EXPECT_LE(files_on(rank()).size(), 4U);
}

TEST_F(LocalSaving, SharedStepsThatComeFromSlotsLinkTheirFrozenTensorsUntilThoseChange) {
  Shard frozen(mesh, DType::float32, {200, 150}, "-, model", 7);
  state.add("frozen", frozen.tensor().frozen());
  Checkpointer checkpointer(mesh, with_shared(every_n_steps(1)));
  offer(checkpointer, {1, 2, 3});
  checkpointer.wait();
  EXPECT_EQ(checkpointer.last_report()->linked_bytes, 200 * 150 * 4);
  frozen.fill(8);
  offer(checkpointer, {4});
  checkpointer.wait();
  EXPECT_EQ(checkpointer.last_report()->linked_bytes, 0);
  EXPECT_TRUE(stored_whole(3) && frozen.holds_pattern(7));
  EXPECT_TRUE(stored_whole(4) && frozen.holds_pattern(8));
}

TEST_F(LocalSaving, ForceAndAPreemptionReachTheRunFolderForAStepThatIsHeldLocally) {
  Checkpointer checkpointer(mesh, options());
  offer(checkpointer, {1});
  EXPECT_FALSE(checkpointer.save(1, state));
  EXPECT_TRUE(checkpointer.save(1, state, {.force = true}));
  offer(checkpointer, {2});
  if (rank() == 1) checkpointer.request_preemption();
  while (!checkpointer.preempted()) checkpointer.save(2, state);
  EXPECT_EQ(checkpointer.steps(), (Steps{1, 2}));
  EXPECT_TRUE(stored_whole(2));
}

TEST_F(LocalSaving, ItsPolicyMayAskAClockOrAFunctionOfOneRank) {
  CheckpointerOptions given = options();
  given.local.save_policy = save_when([](std::int64_t step, const Metrics&) { return rank() == 2 && step == 3; });
  Checkpointer asking(mesh, given);
  offer(asking, count_up(1, 6));
  poll_until_idle(asking);
  EXPECT_EQ(asking.local_steps(), Steps{3});
  asking.close();

  given.local.save_policy = every_n_seconds(0.05);
  Checkpointer timed(mesh, given);
  for (std::int64_t step = 6; timed.local_steps().size() < 2; ++step) offer(timed, {step});
  EXPECT_EQ(timed.steps(), Steps{3});
}

TEST_F(LocalSaving, TheStateMayChangeItsStructureBetweenSteps) {
  Checkpointer checkpointer(mesh, options());
  offer(checkpointer, {1, 2, 3});
  Shard added(mesh, DType::float32, {500, 300}, "data", 5);
  state.add("added", added.tensor());
  offer(checkpointer, {4, 5, 6, 7});
  added.poison();
  EXPECT_EQ(checkpointer.restore(state), 7);
  EXPECT_TRUE(added.holds_pattern(5));
  EXPECT_EQ(files_on(rank()).size(), 3U);
}

TEST_F(LocalSaving, PrepareMakesTheSlotsAndNoStep) {
  Checkpointer checkpointer(mesh, options());
  checkpointer.prepare(state);
  EXPECT_EQ(files_on(rank()).size(), 3U);
  EXPECT_EQ(checkpointer.local_steps(), Steps{});
  offer(checkpointer, count_up(1, 5));
  checkpointer.wait();
  EXPECT_EQ(files_on(rank()).size(), 3U);
}

TEST_F(LocalSaving, BadOptionsAndABadStateAreErrorsOnAllRanks) {
  const auto is_refused = [&](const LocalOptions& local, std::string_view phrase) {
    return fails_everywhere(ErrorCode::invalid_argument, [&] { Checkpointer(mesh, {.dir = dir, .local = local}); },
                            {phrase});
  };
  const std::filesystem::path own = folder_of(rank());
  EXPECT_TRUE(is_refused({.dir = own, .copies = 0}, "local.copies"));
  EXPECT_TRUE(is_refused({.dir = own, .keep_last_n = 0}, "local.keep_last_n"));
  EXPECT_TRUE(is_refused({.dir = own, .save_policy = best_metric("loss", Better::lower)}, "best_metric"));
  EXPECT_TRUE(is_refused({.dir = own, .copies = 1 + rank() % 2}, "disagree"));
  EXPECT_TRUE(is_refused({.dir = rank() == 1 ? "" : own}, "no local tier"));

  Checkpointer checkpointer(mesh, options());
  Shard misfit(mesh, DType::float32, {rank() == 0 ? 9 : 8}, "");
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument,
                               [&] { checkpointer.save(1, State(mesh).add("w", misfit.tensor())); }, {"[8]", "[9]"}));
  offer(checkpointer, {1});
  checkpointer.wait();
  EXPECT_EQ(checkpointer.local_steps(), Steps{1});
}

}  // namespace
}  // namespace meshckpt::test
