#include <atomic>
#include <cerrno>

#include "faults/fault_test.hpp"

namespace meshckpt::test {
namespace {

using Space = FaultTest;

TEST_F(Space, IsReservedForAllFilesBeforeAnyRankWritesInEveryMode) {
  shim::configure({.folder = folder});
  int mode = 0;
  for (CheckpointerOptions options :
       std::vector<CheckpointerOptions>{{.background = false, .writer = Writer::collective},
                                        {.background = false, .writer = Writer::direct},
                                        {},
                                        {.borrow = true},
                                        {.max_staging_bytes = 0},
                                        {.max_staging_bytes = 8192}}) {
    SCOPED_TRACE(++mode);
    options.dir = folder / std::to_string(mode);
    options.storage = Model::storage();
    Checkpointer run(mesh, options);
    std::atomic<int> writes = 0;
    shim::set_hook([&](const shim::Call& call) {
      if (call.effect == shim::Effect::write && call.path.ends_with(".h5")) ++writes;
      const bool is_refused = std::string_view(call.name) == "fallocate" && call.path.ends_with("part-0001.h5");
      return shim::Verdict{.error_number = is_refused ? ENOSPC : 0};
    });
    const auto save_step = [&] {
      run.save(1, model.at(1));
      run.wait();
    };
    EXPECT_TRUE(fails_everywhere(ErrorCode::no_space, save_step));
    shim::set_hook({});
    EXPECT_EQ(writes, 0);
    save_step();
    EXPECT_EQ(model.version_in(run.path(1)), 1);
  }
}

TEST_F(Space, ThatADeadSaveHoldsIsFreedWhenTheQuotaShowsOnlyInAWrite) {
  shim::configure({.folder = folder, .lacks = {.fallocate = true}});
  const std::filesystem::path dead = folder / "final.partial-0123456789abcdef";
  for (const Writer writer : {Writer::collective, Writer::direct}) {
    on_rank_zero([&] {
      std::filesystem::create_directory(dead);
      write_file(dead / "state.h5", "all of the quota");
    });
    shim::set_hook([&](const shim::Call& call) {
      return shim::Verdict{.error_number = call.effect == shim::Effect::write && exists(dead) ? EDQUOT : 0};
    });
    model.save_as(path, static_cast<int>(writer), writer);
    shim::set_hook({});
    EXPECT_EQ(model.version_in(path), static_cast<int>(writer));
  }
}

TEST_F(Space, ThatAFailedStepCouldNotGiveBackIsFreedForTheNext) {
  shim::configure({.folder = folder, .lacks = {.fallocate = true}});
  Checkpointer run(mesh, {.dir = path, .background = false, .writer = Writer::direct, .storage = Model::storage()});
  shim::set_hook([&](const shim::Call& call) {
    const bool fails = call.effect == shim::Effect::write || std::string_view(call.name) == "rename";
    return shim::Verdict{.error_number = fails ? EDQUOT : 0};
  });
  EXPECT_TRUE(fails_everywhere(ErrorCode::no_space, [&] { run.save(1, model.at(1)); }));
  const std::filesystem::path dead = path / list_directory(path).back();
  EXPECT_TRUE(dead.filename().native().starts_with("step_00000001.partial-"));
  barrier();
  shim::set_hook([&](const shim::Call& call) {
    return shim::Verdict{.error_number = call.effect == shim::Effect::write && exists(dead) ? EDQUOT : 0};
  });
  EXPECT_TRUE(run.save(2, model.at(2)));
  run.close();
  shim::set_hook({});
}

}  // namespace
}  // namespace meshckpt::test
