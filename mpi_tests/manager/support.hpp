#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "harness/harness.hpp"
#include "meshckpt/checkpointer.hpp"

namespace meshckpt::test {

using Steps = std::vector<std::int64_t>;

/// A small training state whose bits depend on one number, and the run folder that it is saved in.
class RunTest : public ::testing::Test {
 protected:
  RunTest();

  /// Gives the whole state the contents of `step`.
  void train_to(std::int64_t step);
  void poison();
  [[nodiscard]] ::testing::AssertionResult holds(std::int64_t step) const;

  /// Trains to each step in turn, and offers it to `checkpointer`. Returns the steps that it took.
  Steps offer(Checkpointer& checkpointer, const Steps& steps);
  /// Saves these steps with a writer of its own, which keeps them all.
  void write_run(const Steps& steps);
  /// Restores a step into poisoned memory, without a `Checkpointer`, and checks it.
  [[nodiscard]] ::testing::AssertionResult stored_whole(std::int64_t step);

  [[nodiscard]] std::filesystem::path step_path(std::int64_t step) const;
  /// The names in the run folder that `ls` shows, with each ID spelled "ID".
  [[nodiscard]] std::vector<std::string> visible_names() const;
  /// Collective. Flips one stored bit of a tensor.
  void damage(std::int64_t step, const std::string& tensor = "model/columns") const;

  /// Whether this rank has logged a warning or an error with `phrase` in it.
  [[nodiscard]] bool warned(const std::string& phrase) const;

  struct Log {
    std::mutex mutex;
    std::string text;
  };
  std::shared_ptr<Log> log = std::make_shared<Log>();

  const std::filesystem::path dir = scratch() / "run";
  Mesh mesh;
  Shard columns;
  Shard rows;
  Shard replicated;
  Shard tiny;
  std::int64_t counter = 0;
  TextSavable generator;
  State state;
};

/// Many small chunks, so that a state of under a megabyte takes several steps on each rank.
[[nodiscard]] StorageOptions small_transfers();

/// 0, 1, ..., end - 1, or from `begin`.
[[nodiscard]] Steps count_up(std::int64_t begin, std::int64_t end);

/// A test double for a slow disk: as a progress callback, it holds every other thread than its maker's until opened.
class Gate {
 public:
  [[nodiscard]] ProgressCallback callback() const;
  void open() { *open_ = true; }

 private:
  std::shared_ptr<std::atomic<bool>> open_ = std::make_shared<std::atomic<bool>>(false);
};

/// A progress callback that fails the save on the last rank, once that rank has written all its bytes.
[[nodiscard]] ProgressCallback fail_on_last_rank();

/// Collective. Polls until no save is in flight.
void poll_until_idle(Checkpointer& checkpointer);

}  // namespace meshckpt::test
