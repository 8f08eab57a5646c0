#include "manager/support.hpp"
#include "meshckpt/reader.hpp"

namespace meshckpt::test {
namespace {

using Damage = RunTest;
using Names = std::vector<std::string>;

TEST_F(Damage, ACorruptLatestStepIsSetAsideAndTheOneBeforeTaken) {
  write_run({1, 2, 3});
  damage(3);
  on_rank_zero([&] { std::filesystem::resize_file(step_path(2) / "state.h5", 100); });
  Checkpointer checkpointer(mesh, {.dir = dir, .keep_last_n = 1});
  poison();
  EXPECT_EQ(checkpointer.restore(state), 1);
  EXPECT_TRUE(holds(1));
  EXPECT_EQ(warned("step_00000003") && warned("step_00000002"), rank() == 0);

  EXPECT_EQ(offer(checkpointer, {1, 2, 3}), (Steps{2, 3}));
  checkpointer.close();
  EXPECT_EQ(visible_names(), (Names{"step_00000002.damaged-ID", "step_00000003", "step_00000003.damaged-ID"}));
}

TEST_F(Damage, AStepThatLostItsFileIsCorrupt) {
  write_run({1, 2});
  on_rank_zero([&] { std::filesystem::remove(step_path(2) / "state.h5"); });
  EXPECT_EQ(Checkpointer(mesh, {.dir = dir}).restore(state), 1);
  EXPECT_EQ(visible_names(), (Names{"step_00000001", "step_00000002.damaged-ID"}));
}

TEST_F(Damage, ANamedStepHasNoFallback) {
  write_run({1, 2});
  damage(2);
  Checkpointer checkpointer(mesh, {.dir = dir});
  EXPECT_TRUE(fails_everywhere(ErrorCode::corrupt, [&] { checkpointer.restore(state, {.step = 2}); }));
  EXPECT_EQ(checkpointer.steps(), (Steps{1, 2}));
}

TEST_F(Damage, NoGoodStepIsAnErrorAtEveryStart) {
  write_run({1, 2});
  damage(1);
  damage(2);
  for (int start = 0; start < 2; ++start) {
    Checkpointer checkpointer(mesh, {.dir = dir});
    EXPECT_TRUE(fails_everywhere(ErrorCode::corrupt, [&] { checkpointer.restore(state); }, {"no step is good"}));
  }
  EXPECT_EQ(visible_names(), (Names{"step_00000001", "step_00000002"}));
}

TEST_F(Damage, ARunWithOnlyStepsThatWereSetAsideIsNotEmpty) {
  on_rank_zero([&] { std::filesystem::create_directories(dir / "step_00000005.damaged-aaaaaaaaaaaaaaaa"); });
  Checkpointer checkpointer(mesh, {.dir = dir});
  EXPECT_TRUE(fails_everywhere(ErrorCode::corrupt, [&] { checkpointer.restore(state); }, {"no step is good"}));
}

TEST_F(Damage, AMismatchIsThrownAndSetsNothingAside) {
  write_run({1});
  std::int64_t extra = 0;
  State wider = state;
  wider.add("extra", &extra);
  Checkpointer checkpointer(mesh, {.dir = dir});
  checkpointer.save(2, wider);
  EXPECT_TRUE(fails_everywhere(ErrorCode::mismatch, [&] { checkpointer.restore(state); }, {"extra"}));
  EXPECT_EQ(checkpointer.steps(), (Steps{1, 2}));
}

TEST_F(Damage, AnErrorThatMayPassIsThrownAndSetsNothingAside) {
  write_run({1, 2});
  Checkpointer checkpointer(mesh, {.dir = dir});
  for (const ErrorCode code : {ErrorCode::io, ErrorCode::permission_denied}) {
    const auto make_state = [&](const std::filesystem::path& path) {
      return path == step_path(2) && rank() == ranks() - 1 ? throw Error(code, "try later") : state;
    };
    EXPECT_TRUE(fails_everywhere(code, [&] { checkpointer.restore(make_state); }, {"try later"}));
  }
  EXPECT_EQ(checkpointer.restore(state), 2);
}

TEST_F(Damage, AFallbackMustOverwriteAllThatTheFailedAttemptTouched) {
  write_run({1});
  Shard head(mesh, DType::float32, {64, 8}, "data+model, -");
  State wider = state;
  if (rank() == ranks() - 1) head = Shard(DType::float32, {64, 8}, {Box{{0, 0}, {64, 8}}});
  if (rank() == ranks() - 1) wider.add("head", head.tensor());
  Checkpointer checkpointer(mesh, {.dir = dir, .background = false});
  checkpointer.save(2, wider);
  damage(2);
  EXPECT_TRUE(fails_everywhere(ErrorCode::corrupt, [&] { checkpointer.restore(wider, {.may_be_missing = {"head"}}); },
                               {"head", "step_00000001"}));
  EXPECT_EQ(checkpointer.steps(), (Steps{1, 2}));
}

TEST_F(Damage, AFallbackMayLeaveWhatTheFailedAttemptLeft) {
  write_run({1, 2});
  damage(2);
  Shard head(mesh, DType::float32, {64, 8}, "data+model, -", 9);
  State wider = state;
  wider.add("head", head.tensor());
  EXPECT_EQ(Checkpointer(mesh, {.dir = dir}).restore(wider, {.may_be_missing = {"head"}}), 1);
  EXPECT_TRUE(head.holds_pattern(9));
}

TEST_F(Damage, AFallbackMayLackValuesAndObjectsSinceTheyAreSetLast) {
  write_run({1});
  std::int64_t added = 5;
  TextSavable noise;
  State wider = state;
  wider.add("added", &added).add_per_rank("noise", noise);
  Checkpointer checkpointer(mesh, {.dir = dir, .background = false});
  checkpointer.save(2, wider);
  damage(2);
  added = 6;
  EXPECT_EQ(checkpointer.restore(wider, {.may_be_missing = {"added", "noise"}}), 1);
  EXPECT_TRUE(holds(1));
  EXPECT_EQ(added, 6);
}

TEST_F(Damage, TheCallersOwnCorruptDataSetsNoStepAside) {
  struct Undecodable : TextSavable {
    void set_state(std::span<const std::byte> bytes) override { (void)Value::decode(bytes.first(0)); }
  } undecodable;
  write_run({1, 2});
  Checkpointer checkpointer(mesh, {.dir = dir});
  const State picky = State(mesh).add_per_rank("generator", undecodable);
  const auto make_state = [&](const std::filesystem::path& path) {
    return path == step_path(2) ? throw Error(ErrorCode::corrupt, "another file") : state;
  };
  EXPECT_TRUE(fails_everywhere(ErrorCode::corrupt,
                               [&] { checkpointer.restore(picky, {.validation = Validation::contains_state}); },
                               {"cannot restore " + step_path(2).string() + ": generator"}));
  EXPECT_TRUE(fails_everywhere(ErrorCode::corrupt, [&] { checkpointer.restore(make_state); }, {"another file"}));
  bool first = true;
  const auto once = [&](const Progress&) {
    if (std::exchange(first, false)) throw Error(ErrorCode::corrupt, "a third file");
  };
  EXPECT_TRUE(fails_everywhere(ErrorCode::corrupt, [&] { checkpointer.restore(state, {.progress = once}); }));
  EXPECT_EQ(checkpointer.steps(), (Steps{1, 2}));
}

TEST_F(Damage, ADamagedTensorThatTheCallerReadsIsTheStepsDamage) {
  write_run({1, 2});
  damage(2, "model/tiny");
  const auto make_state = [&](const std::filesystem::path& path) {
    Bytes tiny_bytes(70);
    Reader(path).read("model/tiny", Box::whole({5, 7}), tiny_bytes);
    return state;
  };
  EXPECT_EQ(Checkpointer(mesh, {.dir = dir}).restore(make_state), 1);
}

TEST_F(Damage, SoIsOneThatItReadsWhenAllElseIsRead) {
  struct ReadsTheStep : TextSavable {
    std::filesystem::path step;
    void set_state(std::span<const std::byte> /*bytes*/) override {
      Bytes tiny_bytes(70);
      Reader(step).read("model/tiny", Box::whole({5, 7}), tiny_bytes);
    }
  } late;
  write_run({1, 2});
  damage(2, "model/tiny");
  const auto make_state = [&](const std::filesystem::path& path) {
    late.step = path;
    return State(mesh).add_per_rank("generator", late);
  };
  EXPECT_EQ(Checkpointer(mesh, {.dir = dir}).restore(make_state, {.validation = Validation::contains_state}), 1);
}

TEST_F(Damage, RollingBackToADamagedStepDeletesNothing) {
  write_run({1, 2, 3});
  on_rank_zero([&] { std::filesystem::resize_file(step_path(1) / "state.h5", 100); });
  damage(2, "optimizer/rows");
  Checkpointer checkpointer(mesh, {.dir = dir});
  EXPECT_TRUE(fails_everywhere(ErrorCode::corrupt, [&] { checkpointer.roll_back(1); }));
  EXPECT_TRUE(fails_everywhere(ErrorCode::corrupt, [&] { checkpointer.roll_back(2); }, {"optimizer/rows"}));
  EXPECT_EQ(checkpointer.steps(), (Steps{1, 2, 3}));
}

TEST_F(Damage, TheStateIsBuiltAnewForEachAttempt) {
  write_run({1, 2, 3});
  damage(2);
  on_rank_zero([&] { write_file(step_path(3) / "state.h5", "rubbish"); });
  Steps built;
  const auto make_state = [&](const std::filesystem::path& path) {
    built.push_back(Reader(path).metadata().step.value());
    return state;
  };
  EXPECT_EQ(Checkpointer(mesh, {.dir = dir}).restore(make_state), 1);
  EXPECT_EQ(built, (Steps{2, 1}));
}

}  // namespace
}  // namespace meshckpt::test
