#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "comm/mesh_context.hpp"
#include "engine/save/outline.hpp"
#include "engine/save/save_settings.hpp"
#include "storage/write/file_image.hpp"
#include "storage/write/write_plan.hpp"

namespace meshckpt::internal {

/// All of a save that follows from the structure of the ranks' tensors.
struct SavePlan : WritePlan {
  /// A hash of this rank's structure and of the settings.
  std::uint64_t structure = 0;
  /// The numbers of this rank's tensors, in the order of their names.
  std::vector<std::uint32_t> local_tensors;
  /// The rounds of frozen tensors come after this many.
  std::size_t unfrozen_rounds = 0;
  std::int64_t total_bytes = 0;
  std::int64_t frozen_bytes = 0;
  std::int64_t blobs_offset = 0;
  /// By file. That of state.h5 is without the blobs and the manifest.
  std::vector<std::int64_t> file_bytes;
  /// Of the files that this rank creates: state.h5 on rank 0, and each other file on a member of its crew.
  std::map<std::uint32_t, FileImage> skeletons;
  /// Whether any host has two ranks.
  bool ranks_share_hosts = false;

  [[nodiscard]] std::span<const Round> rounds_to_take(bool links_frozen_files) const {
    return std::span(plan.rounds).first(links_frozen_files ? unfrozen_rounds : plan.rounds.size());
  }
};

/// Collective.
[[nodiscard]] std::shared_ptr<SavePlan> plan_save(MeshContext& mesh, Outline outline, PlanSettings settings);

/// Collective. The same for a state. `latest` keeps the plan, which serves again until some rank's structure changes.
[[nodiscard]] std::shared_ptr<const SavePlan> plan_save(MeshContext& mesh, const StateEntries& state,
                                                        const PlanSettings& settings,
                                                        std::shared_ptr<const SavePlan>& latest);

}  // namespace meshckpt::internal
