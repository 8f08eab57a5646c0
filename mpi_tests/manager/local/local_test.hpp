#pragma once

#include <filesystem>
#include <vector>

#include "harness/hosts.hpp"
#include "manager/support.hpp"

namespace meshckpt::test {

/// A run with a local tier, in which each rank pretends to be a host of its own.
class LocalTest : public RunTest {
 public:
  ~LocalTest() override;

 protected:
  LocalTest();

  /// Collective. Puts each rank on the host with that number, for the `Checkpointer`s that are opened from now on.
  void place_ranks(const std::vector<int>& hosts);
  [[nodiscard]] std::filesystem::path folder_of(int host) const;
  /// Saves every step locally, and none in the run folder.
  [[nodiscard]] CheckpointerOptions options() const;
  [[nodiscard]] CheckpointerOptions with_shared(const SavePolicy& policy) const;

  /// A job that saves these steps, from the newest that it can restore, and dies.
  void run_and_die(const Steps& steps) { run_and_die(options(), steps); }
  void run_and_die(const CheckpointerOptions& given, const Steps& steps);
  /// What a new job restores into poisoned memory, having checked that. It changes nothing. -1 for no step.
  [[nodiscard]] std::int64_t resumed_step();

  /// Collective.
  void lose(int host) const;
  /// The files on a host, sorted; only those of one step, if that is given.
  [[nodiscard]] std::vector<std::filesystem::path> files_on(int host, std::int64_t step = -1) const;
  /// Collective. Flips one bit in every block that a host has of a step.
  void spoil(int host, std::int64_t step) const;
  /// Collective. Whether rank 0 has warned of this.
  [[nodiscard]] bool any_warned(const std::string& phrase) const;

  /// On tmpfs, unless a test changes it before it places the ranks.
  std::filesystem::path hosts_root;

 private:
  int host_ = 0;
};

[[nodiscard]] bool saves_in_background();

}  // namespace meshckpt::test
