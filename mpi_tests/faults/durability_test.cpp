// What BeeGFS, Lustre and NFS do differently, as the shim can show it.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <mutex>
#include <set>

#include "faults/fault_test.hpp"

namespace meshckpt::test {
namespace {

constexpr long beegfs_magic = 0x19830326;

class Durability : public FaultTest {
 protected:
  /// Collective. This rank's calls during `work`.
  static std::vector<shim::Call> calls_of(const std::function<void()>& work) {
    std::mutex mutex;
    std::vector<shim::Call> calls;
    shim::set_hook([&](const shim::Call& call) {
      const std::scoped_lock lock(mutex);
      calls.push_back(call);
      return shim::Verdict{};
    });
    const std::optional<Error> error = error_of(work);
    shim::set_hook({});
    EXPECT_FALSE(error) << error->what();
    return calls;
  }

  /// Everything that makes, moves or links a name: saves, replacements, retention, a step set aside, and a roll-back.
  void use_every_kind_of_name(const std::filesystem::path& base, Writer writer) {
    for (const std::int64_t version : {1, 2}) model.save_as(base / "models/final", version, writer);
    EXPECT_EQ(model.version_in(base / "models/final"), 2);
    Checkpointer run(mesh, {.dir = base / "run", .background = false, .writer = writer, .storage = Model::storage()});
    for (const std::int64_t step : {1, 2, 3}) run.save(step, model.at(step));
    EXPECT_GT(run.last_report()->linked_bytes, 0);
    run.wait();
    on_rank_zero([&] { write_file(run.path(3) / "state.h5", "rubbish"); });
    EXPECT_EQ(run.restore(model.poisoned()), 2);
    run.request_preemption();
    run.save(3, model.at(3));
    run.roll_back(2);
    EXPECT_EQ(run.steps(), std::vector<std::int64_t>{2});
    EXPECT_EQ(model.version_in(run.path(2)), 2);
  }
};

TEST_F(Durability, EveryWriteIsSyncedInItsOwnAccessMode) {
  shim::configure({.folder = folder, .poses_as = beegfs_magic});
  for (const Writer writer : {Writer::collective, Writer::direct}) {
    std::set<std::pair<std::string, int>> unsynced;
    int writes = 0;
    for (const shim::Call& call : calls_of([&] { model.save_as(path, 1, writer); })) {
      if (!call.path.ends_with(".h5")) continue;
      if (call.effect == shim::Effect::write) unsynced.emplace(call.path, call.access_mode), ++writes;
      if (std::string_view(call.name) == "sync") unsynced.erase({call.path, call.access_mode});
    }
    EXPECT_GT(writes, 0);
    EXPECT_TRUE(unsynced.empty()) << ::testing::PrintToString(unsynced);
  }
}

TEST_F(Durability, ANewFileIsSyncedAfterEachRenameWhereADirectorysSyncDoesNothing) {
  for (const long file_system : {lustre_magic, beegfs_magic}) {
    shim::configure({.folder = folder, .lacks = {.exchange = true}, .poses_as = file_system});
    const auto saves = [&] {
      for (const std::int64_t version : {1, 2}) model.save_as(path, version);
      Checkpointer run(mesh, {.dir = folder / std::to_string(file_system), .keep_last_n = 1});
      for (const std::int64_t step : {1, 2}) {
        run.save(step, model.at(step));
        run.wait();
      }
    };
    // As on Lustre, only the first sync of a file that was made after a rename covers it.
    std::string unsynced_rename;
    std::set<std::string> made_since;
    int renames = 0;
    for (const shim::Call& call : calls_of(saves)) {
      const std::string_view name = call.name;
      if (name == "rename") unsynced_rename = call.target, made_since.clear(), ++renames;
      if (name == "create") made_since.insert(call.path);
      if (name == "sync" && made_since.contains(call.path)) unsynced_rename.clear();
      if (name == "remove" && call.path.ends_with(".h5")) {
        EXPECT_EQ(unsynced_rename, "") << "before deleting " << call.path;
      }
    }
    EXPECT_EQ(unsynced_rename, "");
    EXPECT_EQ(renames > 0, rank() == 0);
    on_rank_zero([&] { EXPECT_EQ(list_directory(path), (std::vector<std::string>{"part-0001.h5", "state.h5"})); });
  }
}

TEST_F(Durability, EveryRenameLinkAndMkdirMayBeSentTwice) {
  shim::configure({.folder = folder});
  // The hook sends it the first time.
  std::set<std::string> repeated;
  shim::set_hook([&, mutex = std::make_shared<std::mutex>()](const shim::Call& call) {
    const std::string name = call.name;
    const char* from = call.path.c_str();
    const bool was_done =
        (name == "rename" && std::rename(from, call.target.c_str()) == 0) ||
        (name == "link" && ::link(from, call.target.c_str()) == 0) || (name == "mkdir" && ::mkdir(from, 0777) == 0) ||
        (name == "exchange" && ::renameat2(AT_FDCWD, from, AT_FDCWD, call.target.c_str(), RENAME_EXCHANGE) == 0);
    const std::scoped_lock lock(*mutex);
    if (was_done) repeated.insert(name);
    return shim::Verdict{};
  });
  use_every_kind_of_name(folder / "collective", Writer::collective);
  use_every_kind_of_name(folder / "direct", Writer::direct);
  shim::set_hook({});
  if (rank() == 0) {
    EXPECT_TRUE(std::ranges::includes(repeated, std::set<std::string>{"link", "mkdir", "rename"}));
  }
}

}  // namespace
}  // namespace meshckpt::test
