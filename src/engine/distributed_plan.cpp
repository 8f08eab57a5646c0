#include "engine/distributed_plan.hpp"

#include "plan/steps.hpp"

namespace meshckpt::internal {
namespace {

template <class T>
std::map<int, wire::Message> encode_each(std::map<int, T> items) {
  std::map<int, wire::Message> messages;
  for (auto& [rank, item] : items) messages[rank] = wire::encode(std::exchange(item, {}));
  return messages;
}

/// Plans the units that fall to this rank, also those of which it has heard nothing: they are all hole.
std::map<int, Orders> plan_own_units(Channel& channel, Plan& plan, const std::map<int, wire::Message>& messages,
                                     const PlanRules& rules) {
  std::map<std::uint32_t, std::vector<Holding>> by_unit;
  for (const auto& [rank, message] : messages) {
    for (Holding& holding : wire::decode<std::vector<Holding>>(message))
      by_unit[holding.unit].push_back(std::move(holding));
  }
  std::map<int, Orders> orders;
  for (std::uint32_t unit = 0; unit < plan.units.size(); ++unit) {
    if (planning_rank(unit, plan.units.size(), channel.size()) != channel.rank()) continue;
    plan.rounds[unit] = plan_unit(plan, unit, std::move(by_unit[unit]), rules, orders);
    channel.note_progress();
  }
  return orders;
}

}  // namespace

void plan_steps(Channel& channel, Plan& plan, const PiecesByTensor& pieces, const PlanRules& rules) {
  const Phase phase(channel.watch(), "plan");
  HeldRegions held(pieces.size());
  for (std::size_t tensor = 0; tensor < pieces.size(); ++tensor) {
    for (const HeldPiece& piece : pieces[tensor]) held[tensor].push_back(piece.region);
  }
  std::map<int, wire::Message> messages =
      channel.all_to_all(encode_each(holdings_by_planner(plan, held, channel.rank(), channel.size())));

  plan.rounds.assign(plan.units.size(), 0);
  channel.together("choose owners", [&] { messages = encode_each(plan_own_units(channel, plan, messages, rules)); });
  channel.maximum(plan.rounds);
  messages = channel.all_to_all(std::move(messages));

  channel.together("build steps", [&] {
    std::vector<Orders> orders;
    orders.reserve(messages.size());
    for (const auto& [planner, message] : messages) orders.push_back(wire::decode<Orders>(message));
    build_steps(plan, orders, held, channel.rank());
  });
  std::uint8_t checks_twins = plan.twin_checks.empty() ? 0 : 1;
  channel.any({&checks_twins, 1});
  plan.checks_twins = checks_twins != 0;
}

}  // namespace meshckpt::internal
