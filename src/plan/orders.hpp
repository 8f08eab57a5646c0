#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <vector>

#include "plan/plan.hpp"

/// What ranks tell the planner of a unit, and what it tells them back.
///
/// Each unit has one planning rank, which alone learns who holds its pieces. So the work and the memory of planning are
/// shared out, and no rank ever holds a list of every rank's pieces of every tensor.
namespace meshckpt::internal {

struct Holder {
  int rank = 0;
  /// Counts that rank's pieces of the tensor.
  std::uint32_t piece = 0;

  friend auto operator<=>(const Holder&, const Holder&) = default;  // NOLINT(modernize-use-nullptr)
  static auto fields(auto& s) { return std::tie(s.rank, s.piece); }
};

/// "I hold these elements", or in a restore, "I want them".
struct Holding {
  std::uint32_t unit = 0;
  /// The tensor, as a position in `Unit::tensors`.
  std::uint32_t place = 0;
  Region region;
  Holder holder;

  static auto fields(auto& s) { return std::tie(s.unit, s.place, s.region, s.holder); }
};

/// The elements of a tensor that several twins hold alike.
struct TwinShard {
  std::uint32_t tensor = 0;
  Region region;
  /// Sorted.
  std::vector<Holder> holders;

  static auto fields(auto& s) { return std::tie(s.tensor, s.region, s.holders); }
};

/// "Own this chunk, and exchange it with the holders of these shards."
struct OwnerOrder {
  std::uint32_t unit = 0;
  std::uint32_t round = 0;
  std::vector<Span> spans;
  /// In the order of the spans.
  std::vector<TwinShard> shards = {};
  std::vector<std::uint64_t> checksums = {};
  std::vector<int> copied_by = {};
  bool is_copy = false;

  static auto fields(auto& s) {
    return std::tie(s.unit, s.round, s.spans, s.shards, s.checksums, s.copied_by, s.is_copy);
  }
};

/// "Exchange what this piece has of this span with this owner."
struct HolderOrder {
  std::uint32_t unit = 0;
  std::uint32_t round = 0;
  int owner = 0;
  std::uint32_t piece = 0;
  Span span = {};
  /// Whether it is in one message with the order before it.
  bool continues = false;
  /// For a party: the twin at which the message enters its `FixedTree`, or -1 if it goes along its `TwinTree`.
  int entry = -1;

  [[nodiscard]] std::size_t turn() const noexcept { return static_cast<std::size_t>(owner) + unit + round; }
  static auto fields(auto& s) { return std::tie(s.unit, s.round, s.owner, s.piece, s.span, s.continues, s.entry); }
};

/// Evenly spaced ranks, as along an axis of a mesh.
struct RankRun {
  int first = 0;
  int step = 1;
  int count = 0;

  friend auto operator<=>(const RankRun&, const RankRun&) = default;  // NOLINT(modernize-use-nullptr)
  static auto fields(auto& s) { return std::tie(s.first, s.step, s.count); }
};

/// For each rank of a party, which leaves out those of its own chunks. The planner gives them to a few *messengers*
/// among the ranks, who pass them on.
struct PartyOrders {
  std::vector<RankRun> party;
  std::vector<HolderOrder> orders;

  static auto fields(auto& s) { return std::tie(s.party, s.orders); }
};

/// For one rank.
struct Orders {
  std::vector<OwnerOrder> as_owner;
  std::vector<HolderOrder> as_holder;
  std::vector<PartyOrders> as_party;
  std::vector<TwinCheck> twin_checks;

  static auto fields(auto& s) { return std::tie(s.as_owner, s.as_holder, s.as_party, s.twin_checks); }
};

}  // namespace meshckpt::internal
