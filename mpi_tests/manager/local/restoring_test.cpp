#include "manager/local/local_test.hpp"
#include "meshckpt/adapters.hpp"
#include "meshckpt/reader.hpp"
#include "storage/local/local_record.hpp"

namespace meshckpt::test {
namespace {

using LocalRestoring = LocalTest;

TEST_F(LocalRestoring, EachHostCanBeLostWithTheRanksOnAnyOthers) {
  for (int lost = 0; lost < 4; ++lost) {
    place_ranks({0, 1, 2, 3});
    run_and_die({10 * lost + 1, 10 * lost + 2});
    lose(lost);
    place_ranks({(lost + 3) % 4, (lost + 1) % 4, (lost + 2) % 4, (lost + 1) % 4});
    EXPECT_EQ(resumed_step(), 10 * lost + 2);
  }
  EXPECT_EQ(log->text, "");
}

TEST_F(LocalRestoring, ThreeCopiesOutliveTwoHostsAndTwoDoNot) {
  for (const int copies : {2, 3}) {
    CheckpointerOptions given = with_shared(at_steps({1}));
    given.local.copies = copies;
    run_and_die(given, {1, 2});
    lose(1);
    lose(2);
    EXPECT_EQ(resumed_step(), copies == 3 ? 2 : 1);
  }
  EXPECT_TRUE(any_warned("local step 2 is not whole"));
}

TEST_F(LocalRestoring, OnTheSameHostsARankReadsItsOwnShard) {
  Shard shard(mesh, DType::int64, {64, 512}, "data+model");
  const State sharded = State(mesh).add("w", shard.tensor());
  Checkpointer checkpointer(mesh, options());
  checkpointer.save(1, sharded);
  shard.poison();
  checkpointer.restore(sharded);
  EXPECT_TRUE(shard.holds_pattern());
  EXPECT_EQ(checkpointer.last_restore_report()->sent_bytes, 0);
  EXPECT_EQ(checkpointer.last_restore_report()->storage_bytes, std::ssize(shard.bytes()));
}

TEST_F(LocalRestoring, TheNewestStepOfEitherTierWins) {
  CheckpointerOptions given = with_shared(at_steps({3, 7}));
  given.local.save_policy = at_steps({2, 4, 6});
  run_and_die(given, count_up(1, 6));
  EXPECT_EQ(resumed_step(), 4);
  run_and_die(given, count_up(5, 9));
  EXPECT_EQ(resumed_step(), 7);
  damage(7);
  EXPECT_EQ(resumed_step(), 6);
}

TEST_F(LocalRestoring, ABadBlockComesFromAnotherCopyThenTheRunFolderThenAnOlderStep) {
  run_and_die(with_shared(at_steps({1})), {1, 2});
  spoil(1, 2);
  EXPECT_EQ(resumed_step(), 2);
  EXPECT_TRUE(any_warned("blocks are damaged, on host"));

  spoil(2, 2);
  spoil(1, 1);
  spoil(2, 1);
  Checkpointer checkpointer(mesh, options());
  poison();
  EXPECT_EQ(checkpointer.restore(state), 1);
  EXPECT_EQ(checkpointer.last_restore_report()->tier, "local");
  EXPECT_TRUE(holds(1));
  EXPECT_TRUE(any_warned("have no sound copy"));
}

TEST_F(LocalRestoring, AStepThatIsNotWholeTouchesNothing) {
  run_and_die({1});
  spoil(0, 1);
  spoil(1, 1);
  EXPECT_EQ(resumed_step(), -1);
  Checkpointer checkpointer(mesh, options());
  EXPECT_TRUE(fails_everywhere(ErrorCode::not_found, [&] { checkpointer.restore(state, {.step = 1}); }));
  EXPECT_TRUE(rows.holds_poison());
}

TEST_F(LocalRestoring, AnyDamageToOneFileCostsNothing) {
  run_and_die({1, 2});
  const std::filesystem::path file = files_on(0, 2).at(0);
  const std::string sound = read_file(file);
  const std::string older = read_file(files_on(0, 1).at(0));
  std::vector<std::string> versions = {"",    sound.substr(0, 3), sound.substr(0, sound.size() / 2),
                                       older, sound + "more",     std::string(sound.size(), '\xff')};
  for (std::size_t from_end = 1; from_end < 3000; from_end += from_end / 2 + 1) {
    versions.emplace_back(sound)[sound.size() - from_end] ^= 1;
  }
  for (const std::string& version : versions) {
    on_rank_zero([&] { write_file(file, version); });
    EXPECT_EQ(resumed_step(), 2);
  }
  EXPECT_TRUE(any_warned(file.string()));
}

TEST_F(LocalRestoring, FilesThatChangeAfterTheyWereCheckedAreNotTrusted) {
  run_and_die({1, 2});
  Checkpointer checkpointer(mesh, options());
  int attempts = 0;
  const auto spoiling = [&](const std::filesystem::path&) {
    spoil(attempts++, 2);
    return state;
  };
  EXPECT_EQ(checkpointer.restore(spoiling), 1);
  EXPECT_EQ(attempts, 3);
  EXPECT_TRUE(holds(1));
}

TEST_F(LocalRestoring, WhereTheTiersDifferOnAStepTheSharedOneCounts) {
  Checkpointer checkpointer(mesh, options());
  offer(checkpointer, {1});
  train_to(11);
  checkpointer.save(1, state, {.force = true});
  poison();
  checkpointer.restore(state);
  EXPECT_TRUE(holds(11));
  EXPECT_EQ(checkpointer.last_restore_report()->tier, "shared");
}

TEST_F(LocalRestoring, TheTiersDifferEvenIfOnlyOneTensorDoes) {
  std::int64_t step = 0;
  for (Shard* changed : {&columns, &rows, &replicated, &tiny}) {
    Checkpointer checkpointer(mesh, options());
    checkpointer.restore(state);
    offer(checkpointer, {++step});
    changed->fill(77);
    checkpointer.save(step, state, {.force = true});
    poison();
    checkpointer.restore(state);
    EXPECT_TRUE(changed->holds_pattern(77));
    EXPECT_EQ(checkpointer.last_restore_report()->tier, "shared");
  }
}

TEST_F(LocalRestoring, AStepWhoseRecordsContradictEachOtherOrItsIndexIsPassedOver) {
  using internal::LocalRecord;
  const std::vector<std::pair<std::string, std::function<void(LocalRecord&)>>> forgeries = {
      {"contradict each other", [](LocalRecord& record) { ++record.checksums.back(); }},
      {"do not fit its index", [](LocalRecord& record) { record.extents.back().span.tensor = 1000; }}};
  run_and_die({1});
  for (const auto& [complaint, forge] : forgeries) {
    run_and_die({2});
    on_rank_zero([&, &change = forge] {
      const std::filesystem::path path = files_on(3, 2).at(0);
      LocalRecord record = read_local_record(internal::File::open_to_read(path));
      change(record);
      const internal::File file = internal::File::open_to_write(path);
      write_local_record(file, file.size(), path.filename(), record);
    });
    EXPECT_EQ(resumed_step(), 1);
    EXPECT_TRUE(any_warned(complaint));
  }
}

TEST_F(LocalRestoring, ALocalStepStandsInForItsDamagedSharedOneAndReplacesIt) {
  run_and_die(with_shared(at_steps({1})), {1});
  on_rank_zero([&] { std::filesystem::resize_file(step_path(1) / "state.h5", 100); });
  Checkpointer checkpointer(mesh, options());
  EXPECT_EQ(checkpointer.restore(state), 1);
  checkpointer.close();
  EXPECT_TRUE(stored_whole(1));
  EXPECT_EQ(visible_names(), (std::vector<std::string>{"step_00000001", "step_00000001.damaged-ID"}));
}

TEST_F(LocalRestoring, MakeStateGetsAPathThatTheCollectiveReaderOpens) {
  Checkpointer checkpointer(mesh, options());
  train_to(5);
  checkpointer.save(5, state, {.metrics = {{"loss", 0.5}}, .attributes = {{"note", "hello"}}});
  checkpointer.wait();
  lose(0);
  checkpointer.restore([&](const std::filesystem::path& path) {
    const Reader reader(mesh, path);
    EXPECT_EQ(reader.metadata().step, 5);
    EXPECT_EQ(reader.metadata().metrics, (Metrics{{"loss", 0.5}}));
    EXPECT_EQ(reader.metadata().attributes.at("note"), "hello");
    EXPECT_EQ(reader.tensor("model/columns").shape, (Shape{97, 101}));
    EXPECT_EQ(reader.value("counter"), Value(5));
    EXPECT_EQ(reader.per_rank("generator").size(), 4U);
    Bytes whole(131 * 67 * 8);
    EXPECT_TRUE(fails(ErrorCode::unsupported,
                      [&] {
                        reader.read("optimizer/rows", Box::whole({131, 67}), whole);
                      },
                      {"only a restore"}));
    return state;
  });
}

TEST_F(LocalRestoring, AdaptersApplyAndAMismatchIsNoDamage) {
  run_and_die({1, 2});
  Checkpointer checkpointer(mesh, options());
  Shard renamed(mesh, DType::float64, {97, 101}, "data, model");
  const State other = State(mesh).add("net/columns", renamed.tensor());
  EXPECT_TRUE(fails_everywhere(ErrorCode::mismatch, [&] { checkpointer.restore(other); }, {"step_00000002.local"}));
  checkpointer.restore(other,
                       {.validation = Validation::contains_state, .adapters = {adapters::rename("model/*", "net/*")}});
  EXPECT_TRUE(renamed.holds_pattern(2));
}

TEST_F(LocalRestoring, AnEvaluatorKnowsOnlySharedSteps) {
  run_and_die(with_shared(at_steps({1})), {1, 2, 3});
  CheckpointerOptions given = options();
  given.read_only = true;
  Checkpointer evaluator(mesh, given);
  EXPECT_EQ(evaluator.restore_next(state, std::chrono::seconds(0)), 1);
  EXPECT_EQ(evaluator.restore_next(state, std::chrono::seconds(0)), std::nullopt);
  evaluator.close();
  EXPECT_EQ(evaluator.steps(), Steps{1});
  EXPECT_EQ(evaluator.local_steps(), (Steps{2, 3}));
}

TEST_F(LocalRestoring, TheFirstSaveAfterAPassedSharedStepIsShared) {
  const CheckpointerOptions given = with_shared(every_n_steps(10));
  Checkpointer first(mesh, given);
  train_to(10);
  EXPECT_TRUE(fails_everywhere(ErrorCode::callback, [&] {
    first.save(10, state, {.progress = fail_on_last_rank()});
    first.wait();
  }));
  offer(first, {11, 12});
  first.wait();
  first.abandon();

  Checkpointer second(mesh, given);
  EXPECT_EQ(second.restore(state), 12);
  EXPECT_EQ(offer(second, {13, 14, 15}), Steps{13});
  EXPECT_EQ(second.restore(state), 15);
  EXPECT_EQ(offer(second, {15, 16}), Steps{});
}

TEST_F(LocalRestoring, ALaterJobGivesUpTheEarlierOnesStepsOneByOne) {
  run_and_die({1, 2});
  run_and_die({3});
  EXPECT_EQ(Checkpointer(mesh, {.dir = dir, .read_only = true, .local = options().local}).local_steps(), (Steps{2, 3}));
  EXPECT_LE(files_on(rank()).size(), 3U);
  run_and_die({4, 5});
  EXPECT_LE(files_on(rank()).size(), 3U);
  EXPECT_EQ(resumed_step(), 5);
}

}  // namespace
}  // namespace meshckpt::test
