#include "plan/chunks.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <unordered_map>

#include "base/numbers.hpp"

namespace meshckpt::internal {
namespace {

/// Whoever holds nearly as much of a block as the best holder may own it, so that uneven shards still share the load.
bool is_nearly_best(std::int64_t bytes, std::int64_t best) {
  return bytes > 0 && 4 * bytes >= 3 * best;
}

int delegate_of(int rank, std::span<const int> delegates) {
  return delegates.empty() ? rank : delegates[rank];
}

Chunk packed_chunk(const Plan& plan, const Unit& unit, std::span<const TwinShard> shards,
                   std::span<const int> delegates) {
  Chunk chunk;
  std::map<int, std::int64_t> held;
  for (const TwinShard& shard : shards) {
    const PlanTensor& tensor = plan.tensors[shard.tensor];
    if (chunk.spans.empty() || chunk.spans.back().tensor != shard.tensor) {
      chunk.spans.push_back({shard.tensor, 0, tensor.bytes()});
    }
    const std::int64_t bytes = shard.region.size() * tensor.element_bytes();
    chunk.shares.push_back({&shard, static_cast<std::uint32_t>(chunk.spans.size() - 1), bytes});
    for (const Holder& holder : shard.holders) held[holder.rank] += bytes;
  }
  std::int64_t best = 0;
  for (const auto& [rank, bytes] : held) best = std::max(best, bytes);
  std::vector<int> candidates;
  for (const auto& [rank, bytes] : held) {
    if (is_nearly_best(bytes, best)) candidates.push_back(rank);
  }
  const std::int64_t run_bytes = unit_bytes(plan, unit);
  chunk.chosen = candidates[(unit.bytes_before + run_bytes / 2) / run_bytes % std::ssize(candidates)];
  chunk.owner = delegate_of(chunk.chosen, delegates);
  return chunk;
}

/// Sweeps over one tensor, granule by granule, with the shards that reach into each.
class TensorCutter {
 public:
  TensorCutter(const PlanTensor& tensor, const Unit& unit, std::span<const TwinShard> shards, const PlanRules& rules,
               std::span<const int> delegates)
      : tensor_(tensor), rules_(rules), granule_(rules.granule_bytes), delegates_(delegates) {
    std::int64_t holders = 0;
    std::int64_t wanted_bytes = 0;
    for (const TwinShard& shard : shards) {
      holders += std::ssize(shard.holders);
      wanted_bytes += shard.region.size() * tensor.element_bytes() * most_copies_on_one_rank(shard);
    }
    target_ = chunk_target(rules, holders, wanted_bytes);
    turn_ = (unit.bytes_before + target_ / 2) / target_;
    for (const TwinShard& shard : shards) {
      waiting_.push_back({.shard = &shard,
                          .begin = first_flat_index(shard.region, tensor.shape) * tensor.element_bytes(),
                          .end = (last_flat_index(shard.region, tensor.shape) + 1) * tensor.element_bytes(),
                          .next_twin = turn_ / std::ssize(shards)});
    }
    std::stable_sort(waiting_.begin(), waiting_.end(),
                     [](const Cursor& a, const Cursor& b) { return a.begin < b.begin; });
  }

  std::vector<Chunk> cut() && {
    auto next = waiting_.begin();
    for (std::int64_t begin = 0; next != waiting_.end() || !active_.empty(); begin += granule_) {
      if (active_.empty()) begin = next->begin / granule_ * granule_;
      const std::int64_t end = std::min(begin + granule_, tensor_.bytes());
      for (; next != waiting_.end() && next->begin < end; ++next) active_.push_back(&*next);
      add_granule(begin, end);
      std::erase_if(active_, [&](const Cursor* cursor) { return cursor->end <= end; });
    }
    close_chunk();
    return std::move(chunks_);
  }

 private:
  struct Cursor {
    const TwinShard* shard = nullptr;
    /// The stored bytes from its first element to its last.
    std::int64_t begin = 0;
    std::int64_t end = 0;
    std::int64_t next_twin = 0;
    std::int64_t bytes_passed = 0;
    std::int64_t bytes_in_granule = 0;
    std::int64_t bytes_in_chunk = 0;
    std::int64_t granule_end = 0;
  };

  static std::int64_t most_copies_on_one_rank(const TwinShard& shard) {
    std::int64_t most = 1;
    std::int64_t copies = 1;
    for (std::size_t i = 1; i < shard.holders.size(); ++i) {
      copies = shard.holders[i].rank == shard.holders[i - 1].rank ? copies + 1 : 1;
      most = std::max(most, copies);
    }
    return most;
  }

  /// Equal chunks that keep all holders busy in every round.
  [[nodiscard]] std::int64_t chunk_target(const PlanRules& rules, std::int64_t holders,
                                          std::int64_t wanted_bytes) const {
    const std::int64_t bytes = tensor_.bytes();
    // Overlapping requests multiply what an owner must pack.
    const std::int64_t most = std::max(rules.chunk_bytes / ceil_div(wanted_bytes, bytes) / granule_, std::int64_t{1});
    const std::int64_t granules = ceil_div(bytes, granule_);
    const std::int64_t even = ceil_div(granules, holders * ceil_div(granules, holders * most));
    return std::min(std::max(even, most / 4) * granule_, bytes);
  }

  void add_granule(std::int64_t begin, std::int64_t end) {
    const std::int64_t width = tensor_.element_bytes();
    std::int64_t best = 0;
    for (Cursor* cursor : active_) {
      const std::int64_t passed = count_before(cursor->shard->region, tensor_.shape, end / width) * width;
      cursor->bytes_in_granule = passed - cursor->bytes_passed;
      cursor->bytes_passed = passed;
      cursor->granule_end = end;
      best = std::max(best, cursor->bytes_in_granule);
    }
    if (best == 0) return;

    const auto may_own = [&](const Cursor* c) {
      return c->granule_end == end && is_nearly_best(c->bytes_in_granule, best);
    };
    if (span_.end == begin && span_.bytes() < target_ && std::any_of(candidates_.begin(), candidates_.end(), may_own) &&
        has_the_chunks_readers(begin)) {
      std::erase_if(candidates_, std::not_fn(may_own));
    } else {
      close_chunk();
      span_ = {active_.front()->shard->tensor, begin, begin};
      std::copy_if(active_.begin(), active_.end(), std::back_inserter(candidates_), may_own);
    }
    span_.end = end;
    for (Cursor* cursor : active_) {
      if (cursor->bytes_in_granule == 0) continue;
      if (cursor->bytes_in_chunk == 0) touched_.push_back(cursor);
      cursor->bytes_in_chunk += cursor->bytes_in_granule;
    }
  }

  [[nodiscard]] bool has_the_chunks_readers(std::int64_t byte) const {
    return !rules_.readers_at ||
           rules_.readers_at(span_.tensor, byte).data() == rules_.readers_at(span_.tensor, span_.begin).data();
  }

  void close_chunk() {
    if (candidates_.empty()) return;
    Chunk& chunk = chunks_.emplace_back();
    chunk.spans = {span_};
    for (Cursor* cursor : touched_)
      chunk.shares.push_back({cursor->shard, 0, std::exchange(cursor->bytes_in_chunk, 0)});
    choose_owner(chunk);
    touched_.clear();
    candidates_.clear();
  }

  /// The least loaded among the candidates' next twins; of equals, the first from this chunk's turn on.
  void choose_owner(Chunk& chunk) {
    Cursor* winner = candidates_.front();
    std::int64_t least = std::numeric_limits<std::int64_t>::max();
    for (std::size_t i = 0; i < candidates_.size(); ++i) {
      Cursor* cursor = candidates_[(turn_ + i) % candidates_.size()];
      const std::vector<Holder>& twins = cursor->shard->holders;
      const int rank = twins[cursor->next_twin % std::ssize(twins)].rank;
      const std::int64_t load = load_[delegate_of(rank, delegates_)];
      if (load >= least) continue;
      least = load;
      winner = cursor;
      chunk.chosen = rank;
    }
    chunk.owner = delegate_of(chunk.chosen, delegates_);
    load_[chunk.owner] += span_.bytes();
    ++winner->next_twin;
    ++turn_;
  }

  const PlanTensor& tensor_;
  const PlanRules& rules_;
  std::int64_t granule_;
  std::span<const int> delegates_;
  std::int64_t target_ = 0;
  std::int64_t turn_ = 0;
  std::vector<Cursor> waiting_;
  std::vector<Cursor*> active_;
  std::unordered_map<int, std::int64_t> load_;
  std::vector<Chunk> chunks_;

  /// The open chunk: who may own all of it so far, and who has a share in it.
  Span span_;
  std::vector<Cursor*> candidates_;
  std::vector<Cursor*> touched_;
};

}  // namespace

std::vector<Chunk> cut_chunks(const Plan& plan, const Unit& unit, std::span<const TwinShard> shards,
                              const PlanRules& rules) {
  if (shards.empty()) return {};
  const std::span<const int> delegates = rules.delegates ? rules.delegates(unit) : std::span<const int>();
  if (unit.packed) return {packed_chunk(plan, unit, shards, delegates)};
  return TensorCutter(plan.tensors[unit.tensors.front()], unit, shards, rules, delegates).cut();
}

}  // namespace meshckpt::internal
