#include "plan/mail.hpp"

#include "plan/parties.hpp"

namespace meshckpt::internal {

Mail mail_holdings(const Plan& plan, const HeldRegions& held, int rank, int ranks) {
  return encode_each(holdings_by_planner(plan, held, rank, ranks));
}

Mail answer_with_orders(Plan& plan, std::span<const std::uint32_t> units, const Mail& holdings, const PlanRules& rules,
                        const std::function<void()>& note_progress) {
  std::map<std::uint32_t, std::vector<Holding>> by_unit;
  for (const auto& [rank, message] : holdings) {
    for (Holding& one : wire::decode<std::vector<Holding>>(message)) by_unit[one.unit].push_back(std::move(one));
  }
  std::map<int, Orders> orders;
  for (const std::uint32_t unit : units) {
    plan.round_counts[unit] = plan_unit(plan, unit, std::move(by_unit[unit]), rules, orders);
    note_progress();
  }
  return encode_each(std::move(orders));
}

Mail pass_on_orders(const Mail& from_planners, int rank) {
  std::map<int, Orders> passed;
  for (const auto& [planner, message] : from_planners) {
    for (const PartyOrders& orders : wire::decode<Orders>(message).as_party) {
      for (const int twin : told_by(rank, orders)) passed[twin].as_party.push_back(orders);
    }
  }
  return encode_each(std::move(passed));
}

void follow_orders(Plan& plan, const Mail& from_planners, const Mail& from_messengers, const HeldRegions& held,
                   int rank, std::span<const int> nodes) {
  std::vector<Orders> decoded;
  for (const Mail* mail : {&from_planners, &from_messengers}) {
    for (const auto& [sender, message] : *mail) decoded.push_back(wire::decode<Orders>(message));
  }
  build_rounds(plan, decoded, held, rank, nodes);
}

}  // namespace meshckpt::internal
