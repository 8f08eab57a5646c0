#include "engine/engine_test.hpp"
#include "harness/working_directory.hpp"

namespace meshckpt::test {
namespace {

using WrongPaths = WriterTest;
MESHCKPT_WITH_BOTH_WRITERS(WrongPaths);

TEST_P(WrongPaths, AUrlOrALiteralTildeIsRefusedUnlessACheckpointIsThere) {
  const WorkingDirectory here(scratch());
  Shard shard = weights();
  const State state = state_of(shard.tensor());
  for (const auto& entry : {std::pair{"s3://bucket/final", "object stores"},
                            {"gs:/bucket/final", "object stores"},
                            {"~/final", "expanduser"},
                            {"~user/final", "expanduser"}}) {
    const std::filesystem::path name = entry.first;
    const std::string_view advice = entry.second;
    SCOPED_TRACE(name);
    EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, [&] { save(name, state, options()); }, {advice}));
    EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, [&] { restore(name, state); }, {advice}));
    EXPECT_TRUE(fails(ErrorCode::invalid_argument, [&] { Reader{name}; }, {advice}));
    on_rank_zero([&] { EXPECT_FALSE(exists(*name.begin())); });

    save("." / name, state, options());
    save(name, state, options(true));
    EXPECT_TRUE(holds_weights(name));
  }
}

TEST_P(WrongPaths, AFolderThatTheRanksDoNotShareIsNamedAsTheCause) {
  if (ranks() == 1) GTEST_SKIP() << "one rank shares every folder";
  Shard shard = weights();
  const State state = state_of(shard.tensor());
  save(scratch() / "0" / "on_rank_zero", state, options());
  const WorkingDirectory own(scratch() / std::to_string(rank()));
  EXPECT_TRUE(fails_everywhere(ErrorCode::not_found, [&] { save("final", state, options()); }, {"do not share"}));
  EXPECT_TRUE(fails_everywhere(ErrorCode::io, [&] { restore("on_rank_zero", state); }, {"do not share"}));
}

TEST_F(EngineTest, EachHostMayRestoreFromACopyOfItsOwn) {
  Shard shard = weights();
  save(path, state_of(shard.tensor()));
  const WorkingDirectory own(scratch() / std::to_string(rank()));
  std::filesystem::copy(path, "copy");
  barrier();
  EXPECT_TRUE(holds_weights("copy"));
}

}  // namespace
}  // namespace meshckpt::test
