#include <algorithm>
#include <map>
#include <set>

#include "bench/planning/rehearsal.hpp"
#include "plan/mail.hpp"
#include "plan/parties.hpp"

namespace meshckpt::bench {
namespace {

using namespace internal;

std::int64_t bytes_in(const PlanTensor& tensor, const Region& region, const Span& span) {
  const std::int64_t width = tensor.element_bytes();
  return width * (count_before(region, tensor.shape, span.end / width) -
                  count_before(region, tensor.shape, span.begin / width));
}

class RoundRehearsal {
 public:
  RoundRehearsal(const ParallelJob& job, const Settled& settled, Plan& plan, const PlanRules& rules, Rehearsal& result)
      : job_(job),
        settled_(settled),
        plan_(plan),
        rules_(rules),
        result_(result),
        message_bytes_(job.ranks()),
        planning_messages_(job.ranks()) {
    plan_.round_counts.assign(plan_.units.size(), 0);
    result_.storage_bytes.assign(job.ranks(), 0);
    result_.file_calls.assign(job.ranks(), 0);
  }

  void sample(int rank) { inboxes_.try_emplace(rank); }

  Cost tell_planners() const {
    Cost worst;
    for (const auto& [rank, inbox] : inboxes_) {
      worst.or_worse(cost_of([&, own = rank] { (void)mail_holdings(plan_, held_by(own), own, job_.ranks()); }));
    }
    return worst;
  }

  Cost choose_owners() {
    std::map<int, std::vector<std::uint32_t>> units_by_planner;
    for (std::uint32_t unit = 0; unit < plan_.units.size(); ++unit) {
      units_by_planner[planning_rank(unit, plan_.units.size(), job_.ranks())].push_back(unit);
    }
    Cost worst;
    for (const auto& [planner, units] : units_by_planner) worst.or_worse(play_planner(planner, units));
    result_.most_message_bytes = std::ranges::max(message_bytes_);
    result_.most_planning_messages = std::ranges::max(planning_messages_);
    for (const std::int64_t rounds : plan_.round_counts) result_.rounds += rounds;
    // A planner's orders are gone once they are sent.
    worst.kept_bytes = 0;
    return worst;
  }

  Cost pass_orders_on() const {
    Cost worst;
    for (const auto& [rank, inbox] : inboxes_) {
      worst.or_worse(cost_of([own = rank, &mail = inbox.from_planners] { (void)pass_on_orders(mail, own); }));
    }
    return worst;
  }

  Cost take_orders() const {
    Cost worst;
    for (const auto& [rank, inbox] : inboxes_) worst.or_worse(play_holder(rank, inbox));
    return worst;
  }

 private:
  struct Inbox {
    Mail from_planners;
    std::map<int, Orders> from_messengers;
  };

  [[nodiscard]] HeldRegions held_by(int rank) const {
    HeldRegions held(plan_.tensors.size());
    for (std::uint32_t tensor = 0; tensor < held.size(); ++tensor) held[tensor] = job_.regions(tensor, rank);
    return held;
  }

  [[nodiscard]] Mail holdings_of(const std::vector<std::uint32_t>& units) {
    std::map<int, std::vector<Holding>> by_rank;
    for (const std::uint32_t unit : units) {
      for (std::uint32_t place = 0; place < plan_.units[unit].tensors.size(); ++place) {
        const std::uint32_t tensor = plan_.units[unit].tensors[place];
        for (const int rank : settled_.catalog[tensor].holders.ranks()) {
          std::uint32_t piece = 0;
          for (const Region& region : job_.regions(tensor, rank)) {
            by_rank[rank].push_back({unit, place, region, {rank, piece++}});
            if (rules_.direction == Direction::scatter)
              result_.exchanged_bytes += region.size() * plan_.tensors[tensor].element_bytes();
          }
        }
      }
    }
    return encode_each(std::move(by_rank));
  }

  Cost play_planner(int planner, const std::vector<std::uint32_t>& units) {
    const Mail sent = holdings_of(units);
    Mail answers;
    const Cost cost = cost_of([&] {
      const Mail received(sent.begin(), sent.end());
      answers = answer_with_orders(plan_, units, received, rules_, [] {});
    });
    count_messages(planner, sent);
    count_messages(planner, answers);
    for (auto& [rank, message] : answers) {
      const auto orders = wire::decode<Orders>(message);
      for (const OwnerOrder& order : orders.as_owner) count_chunk(rank, order);
      for (const PartyOrders& for_party : orders.as_party) play_messenger(rank, for_party);
      if (inboxes_.contains(rank)) inboxes_[rank].from_planners[planner] = std::move(message);
    }
    return cost;
  }

  /// Only the sampled ranks get a copy.
  void play_messenger(int messenger, const PartyOrders& orders) {
    const std::int64_t bytes = std::ssize(wire::encode(orders));
    for (const int twin : told_by(messenger, orders)) {
      count_message(messenger, twin, bytes);
      if (inboxes_.contains(twin)) inboxes_[twin].from_messengers[messenger].as_party.push_back(orders);
    }
  }

  [[nodiscard]] Cost play_holder(int rank, const Inbox& inbox) const {
    Plan own = plan_;
    const Cost cost = cost_of([&] {
      const HeldRegions held = held_by(rank);
      follow_orders(own, Mail(inbox.from_planners), encode_each(inbox.from_messengers), held, rank, rules_.nodes);
      if (rules_.direction == Direction::gather) sort_by_position(own);
    });
    std::int64_t messages = 0;
    for (const Round& round : own.rounds) {
      messages += std::ssize(round.holders);
      for (const Link& link : round.owners) messages += 1 + std::ssize(link.relays);
    }
    result_.most_exchange_messages = std::max(result_.most_exchange_messages, messages);
    return cost;
  }

  void count_messages(int planner, const Mail& mail) {
    for (const auto& [rank, message] : mail) count_message(planner, rank, std::ssize(message));
  }

  void count_message(int one, int other, std::int64_t bytes) {
    for (const int rank : {one, other}) {
      message_bytes_[rank] += bytes;
      ++planning_messages_[rank];
    }
  }

  /// Exchanged is all that is saved, or wanted in a restore, less what its owner holds itself.
  void count_chunk(int owner, const OwnerOrder& order) {
    std::int64_t bytes = 0;
    auto shard = order.shards.begin();
    for (const Span& span : order.spans) {
      bytes += span.bytes();
      for (; shard != order.shards.end() && shard->tensor == span.tensor; ++shard) {
        const std::int64_t own = std::ranges::count(shard->holders, owner, &Holder::rank);
        result_.exchanged_bytes -= own * bytes_in(plan_.tensors[span.tensor], shard->region, span);
      }
    }
    if (rules_.direction == Direction::gather) result_.exchanged_bytes += bytes;
    result_.storage_bytes[owner] += bytes;
    result_.transfers.push_back(bytes);
    result_.file_calls[owner] += opened_files_.emplace(owner, plan_.units[order.unit].file).second ? 4 : 1;
  }

  const ParallelJob& job_;
  const Settled& settled_;
  Plan& plan_;
  const PlanRules& rules_;
  Rehearsal& result_;
  /// The orders for each sampled rank.
  std::map<int, Inbox> inboxes_;
  /// By rank.
  std::vector<std::int64_t> message_bytes_;
  std::vector<std::int64_t> planning_messages_;
  std::set<std::pair<int, std::uint32_t>> opened_files_;
};

}  // namespace

void rehearse_rounds(const ParallelJob& job, const Settled& settled, Plan& plan, const PlanRules& rules,
                     int sampled_ranks, Rehearsal& rehearsal) {
  RoundRehearsal rounds(job, settled, plan, rules, rehearsal);
  for (int stage = 0; stage < job.stages(); ++stage) {
    for (std::int64_t sample = 0; sample < sampled_ranks; ++sample) {
      const auto within = static_cast<int>(sample * (job.stage_ranks() - 1) / std::max(sampled_ranks - 1, 1));
      rounds.sample(stage * job.stage_ranks() + within);
    }
  }
  rehearsal.phases.emplace_back("list holdings", rounds.tell_planners());
  rehearsal.phases.emplace_back("choose owners", rounds.choose_owners());
  if (rules.direction == Direction::scatter) rehearsal.phases.emplace_back("pass orders on", rounds.pass_orders_on());
  rehearsal.phases.emplace_back("build rounds", rounds.take_orders());
}

}  // namespace meshckpt::bench
