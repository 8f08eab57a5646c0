#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "plan/crews.hpp"
#include "plan/file_layout.hpp"

/// What the crews of a layout mean for one rank. Nobody lists the members of all of them.
namespace meshckpt::internal {

/// A crew that this rank is in.
struct OwnCrew {
  /// Sorted, as are those of them that are on this rank's host.
  std::vector<int> members;
  std::vector<int> on_this_host;
  /// By position.
  std::vector<std::uint32_t> files;
};

/// By the positions of their files.
[[nodiscard]] std::vector<OwnCrew> crews_of(int rank, const FileLayout& layout, std::span<const int> nodes,
                                            const CrewRules& rules);

/// The files that `rank` builds and creates: state.h5 for rank 0, and for the members of a crew its others in turn.
[[nodiscard]] std::vector<std::uint32_t> files_made_by(int rank, std::span<const OwnCrew> crews);

/// A `PlanRules::delegates` that gives each chunk to a member of its file's crew. Its arguments must outlive it.
class Delegates {
 public:
  Delegates(const FileLayout& layout, std::span<const int> nodes, CrewRules rules)
      : layout_(&layout), nodes_(nodes), rules_(rules) {}

  /// Valid until the next call. Empty if every rank writes for itself.
  [[nodiscard]] std::span<const int> operator()(const Unit& unit);

 private:
  const FileLayout* layout_;
  std::span<const int> nodes_;
  CrewRules rules_;
  /// The group and the crew of the latest unit.
  std::optional<std::pair<std::uint32_t, Crew>> latest_;
  std::vector<int> delegates_;
};

}  // namespace meshckpt::internal
