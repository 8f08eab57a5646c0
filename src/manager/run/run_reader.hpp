#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "comm/mesh_context.hpp"
#include "meshckpt/policy.hpp"
#include "meshckpt/restore.hpp"

namespace meshckpt::internal {

using MakeStateFor = std::function<State(const std::filesystem::path&)>;

struct RestoredStep {
  std::int64_t step = 0;
  RestoreReport report;
  /// Corrupt steps that were passed over on the way.
  std::vector<std::int64_t> damaged;
  /// For a local step: the latest shared step whose save had begun by then, or -1.
  std::int64_t shared_step_begun = -1;
};

/// A local step that is whole.
struct OfferedStep {
  std::int64_t step = 0;
  std::filesystem::path path;
  std::shared_ptr<const Listing> listing;
  std::int64_t shared_step_begun = -1;
  /// Whether the same step in the run folder has proved corrupt.
  bool shared_step_is_damaged = false;
  /// Collective, after a failure. Whether that came from the step's own files.
  std::function<bool()> has_failed_a_read;
};

/// Collective. The newest from `least` to `most` that is worth another attempt. Null without a local tier.
using FindLocalStep = std::function<std::optional<OfferedStep>(std::int64_t least, std::int64_t most)>;

/// Finds and restores the steps of a run folder, and changes nothing in it. All is collective: rank 0 does the looking.
class RunReader {
 public:
  RunReader(MeshContext& mesh, std::filesystem::path dir) : mesh_(mesh), dir_(std::move(dir)) {}

  [[nodiscard]] std::filesystem::path path(std::int64_t step) const;
  [[nodiscard]] std::vector<std::int64_t> steps() const { return list().committed; }
  /// Those that are set aside count too.
  [[nodiscard]] bool has_steps() const;
  [[nodiscard]] std::optional<std::int64_t> best_step(const std::string& metric, Better better) const;
  [[nodiscard]] std::optional<std::int64_t> wait_for_step(std::optional<std::int64_t> after, Seconds timeout) const;
  /// Throws `not_found`, with the steps that there are, unless `step` is committed.
  void require_step(std::int64_t step) const;

  [[nodiscard]] RestoredStep restore_named(std::int64_t step, const MakeStateFor& make_state,
                                           const RestoreOptions& options, const FindLocalStep& find_local) const;
  [[nodiscard]] std::optional<RestoredStep> restore_latest(const MakeStateFor& make_state,
                                                           const RestoreOptions& options,
                                                           const FindLocalStep& find_local) const;
  /// Moves `cursor` past each step that it is done with, also if it then throws.
  [[nodiscard]] std::optional<RestoredStep> restore_next(std::optional<std::int64_t>& cursor, Seconds timeout,
                                                         const MakeStateFor& make_state,
                                                         const RestoreOptions& options) const;

 private:
  struct Steps {
    std::vector<std::int64_t> committed;
    std::vector<std::int64_t> unfinished;
    std::vector<std::int64_t> set_aside;

    static auto fields(auto& s) { return std::tie(s.committed, s.unfinished, s.set_aside); }
  };
  class Attempts;
  /// A wait for a step that has not come yet.
  struct Wait {
    std::optional<std::int64_t> after;
    Clock::time_point began;
    Clock::time_point last_look;
  };

  [[nodiscard]] Steps list() const;
  [[nodiscard]] Seconds pause_between_looks() const;

  MeshContext& mesh_;
  std::filesystem::path dir_;
  /// It outlasts a timeout, so that a loop of short waits looks no more often than one long wait.
  mutable std::optional<Wait> wait_;
};

}  // namespace meshckpt::internal
