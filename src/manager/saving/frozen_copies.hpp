#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace meshckpt::internal {

/// Which steps share which stored copy of the frozen tensors, for as long as those do not change.
///
/// A step never shares its copy with the step that is kept before it. So whenever two steps are kept, damage to one
/// file leaves the latest step or the one before. With the usual retention, two copies take turns.
class FrozenCopies {
 public:
  explicit FrozenCopies(std::int64_t most_steps_per_copy) : most_steps_per_copy_(most_steps_per_copy) {}

  /// The step whose copy the next one may link, if any. `kept_before` is the newest step that will stay beside it.
  [[nodiscard]] std::optional<std::int64_t> step_to_link(std::optional<std::int64_t> kept_before) const;
  /// `step` has linked the copy of `source`, or else has written one of its own in its place.
  void record(std::int64_t step, std::optional<std::int64_t> source, bool has_linked);
  void clear() noexcept { copies_.clear(); }

 private:
  std::int64_t most_steps_per_copy_;
  /// The steps of each copy that may still be linked, ascending. The copy that was used last comes last.
  std::vector<std::vector<std::int64_t>> copies_;
};

}  // namespace meshckpt::internal
