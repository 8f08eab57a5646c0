#pragma once

#include <compare>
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

  static auto fields(auto& s) { return std::tie(s.unit, s.round, s.spans, s.shards, s.checksums); }
};

/// "Exchange what this piece has of this span with this peer": its owner, or a twin that passes it on.
struct HolderOrder {
  std::uint32_t unit = 0;
  std::uint32_t round = 0;
  int peer = 0;
  std::uint32_t piece = 0;
  Span span;
  /// Whether it is in one message with the order before it. If not, it has `Link::hops`, and so many of the next
  /// `Orders::relays`. A planner holds millions of these.
  bool continues = false;
  std::uint8_t hops = 0;
  std::uint8_t relays = 0;

  static auto fields(auto& s) {
    return std::tie(s.unit, s.round, s.peer, s.piece, s.span, s.continues, s.hops, s.relays);
  }
};

/// For one rank.
struct Orders {
  std::vector<OwnerOrder> as_owner;
  std::vector<HolderOrder> as_holder;
  std::vector<int> relays;
  std::vector<TwinCheck> twin_checks;

  static auto fields(auto& s) { return std::tie(s.as_owner, s.as_holder, s.relays, s.twin_checks); }
};

}  // namespace meshckpt::internal
