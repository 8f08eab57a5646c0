#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "engine/save/outline.hpp"
#include "engine/save/save_settings.hpp"
#include "exchange/exchange.hpp"
#include "storage/local/local_record.hpp"

namespace meshckpt::internal {

/// All of a local save that follows from the structure of the ranks' tensors.
///
/// A rank's slot holds the chunks that it owns, then the copies that it makes as a twin, then those that it receives.
struct LocalPlan {
  struct KeptChunk {
    std::vector<Span> spans;
    std::int64_t offset = 0;
    std::int64_t bytes = 0;
    /// Its blocks among the slot's.
    std::size_t first_block = 0;
    std::size_t blocks = 0;
  };

  /// A chunk that two ranks keep, as a position in `chunks`. Both list theirs in the same order.
  struct Copy {
    std::size_t chunk = 0;
    /// False if the other rank is a twin, which makes it from its own memory.
    bool travels = true;
  };

  /// What this rank holds of a chunk that it gathers, with the offset of that chunk.
  using OwnFragment = std::pair<Fragment, std::int64_t>;

  std::uint64_t structure = 0;
  Catalog catalog;
  std::vector<std::uint32_t> local_tensors;
  std::int64_t block_bytes = 0;
  std::int64_t total_bytes = 0;
  /// On rank 0.
  std::string index;

  /// Its rounds have no `own` fragments: those are staged straight into their chunks.
  Plan plan;
  std::vector<OwnFragment> own;
  RoundList linked_rounds;
  /// In the slot, by position in the plan's rounds.
  std::vector<std::int64_t> chunk_offsets;
  /// The fragments for other ranks' chunks are staged in scratch memory. By the id of a fragment, where.
  std::vector<std::int64_t> fragment_offsets;
  std::int64_t scratch_bytes = 0;

  std::vector<KeptChunk> chunks;
  std::vector<LocalExtent> extents;
  /// The chunks before this one are gathered here, and the rest are received.
  std::size_t first_received = 0;
  std::int64_t received_offset = 0;
  std::int64_t slot_bytes = 0;
  std::size_t blocks = 0;
  /// By the other rank: the copies that it keeps of this rank's chunks, and those that this rank keeps of its.
  std::map<int, std::vector<Copy>> kept_by;
  std::map<int, std::vector<Copy>> kept_for;
  /// The ranks that keep copies of this rank's `StepNotes`.
  std::vector<int> partners;

  /// Whether the place of the copies that are yet to arrive can serve as the scratch memory.
  [[nodiscard]] bool has_scratch_in_slot() const noexcept { return scratch_bytes <= slot_bytes - received_offset; }

  /// Calls `visit` with every fragment that this rank holds of other ranks' chunks.
  template <class Visit>
  void for_each_fragment_to_send(Visit visit) const {
    for (const Round* round : linked_rounds) {
      for (const Link& link : round->owners) {
        for (const Fragment& fragment : link.fragments) visit(fragment);
      }
    }
  }
};

/// Collective. `latest` keeps the plan, which serves again until some rank's structure changes.
///
/// It is not the shared tier's plan, in which a chunk may go to another host, to suit the file system.
void plan_local_save(MeshContext& mesh, const StateEntries& state, const PlanSettings& settings, int copies,
                     std::shared_ptr<const LocalPlan>& latest);

}  // namespace meshckpt::internal
