#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <variant>
#include <vector>

#include "plan/fixed_tree.hpp"
#include "plan/orders.hpp"
#include "plan/twin_tree.hpp"

/// In a restore, the ranks that want the same pieces of a unit are a *party*. The planner deals with its lowest rank
/// alone, the *speaker*, and writes one list of orders for all. So its work is not the chunks times the twins.
namespace meshckpt::internal {

struct Party {
  /// Sorted, and at least two.
  std::vector<int> ranks;
  std::variant<TwinTree, FixedTree> tree;
  std::vector<HolderOrder> orders = {};
};

class Parties {
 public:
  /// None, as in a save.
  Parties() = default;
  /// From all shards of one unit, in any groups. They and `nodes` must outlive it.
  Parties(std::span<const std::vector<TwinShard>> groups, std::span<const int> nodes, bool with_fixed_trees);

  /// Those of the shard's holders that are speakers, or in no party.
  [[nodiscard]] std::span<const Holder> speakers_of(const TwinShard& shard) const { return speakers_.at(&shard); }
  /// Null for a rank that speaks for no other.
  [[nodiscard]] Party* party_of(int speaker);

  /// The twin of `party` at which the messages of `owner` enter its `FixedTree`. It has the place in its party that the
  /// owner has in its own, so no twin is the entry for many.
  [[nodiscard]] int entry_to(const Party& party, int owner) const;

  /// Gives each party's orders to its messengers.
  void hand_over(std::uint32_t unit, std::map<int, Orders>& orders) const;

 private:
  std::map<const TwinShard*, std::vector<Holder>> speakers_;
  std::map<int, Party> by_speaker_;
  /// With fixed trees: by rank, its position in its party.
  std::map<int, std::size_t> places_;
};

/// All ranks of the party, sorted.
[[nodiscard]] std::vector<int> ranks_in(const std::vector<RankRun>& party);

/// The other ranks that a messenger must pass these orders on to.
[[nodiscard]] std::vector<int> told_by(int messenger, const PartyOrders& orders);

}  // namespace meshckpt::internal
