#include "exchange/distributed_plan.hpp"

#include "plan/mail.hpp"

namespace meshckpt::internal {
namespace {

std::vector<std::uint32_t> units_planned_here(const Channel& channel, const Plan& plan) {
  std::vector<std::uint32_t> units;
  for (std::uint32_t unit = 0; unit < plan.units.size(); ++unit) {
    if (planning_rank(unit, plan.units.size(), channel.size()) == channel.rank()) units.push_back(unit);
  }
  return units;
}

}  // namespace

void plan_rounds(Channel& channel, Plan& plan, const HeldRegions& held, const PlanRules& rules) {
  const Phase phase(channel.watch(), "plan");
  Mail mail =
      channel.deliver("tell who holds what", [&] { return mail_holdings(plan, held, channel.rank(), channel.size()); });

  plan.round_counts.assign(plan.units.size(), 0);
  mail = channel.deliver("choose owners", [&] {
    const Mail holdings = std::move(mail);
    return answer_with_orders(plan, units_planned_here(channel, plan), holdings, rules,
                              [&] { channel.note_progress(); });
  });
  channel.maximum(plan.round_counts);

  Mail passed_on;
  if (rules.direction == Direction::scatter) {
    passed_on = channel.deliver("pass orders on", [&] { return pass_on_orders(mail, channel.rank()); });
  }

  channel.together("build rounds", [&] { follow_orders(plan, mail, passed_on, held, channel.rank(), rules.nodes); });
  plan.checks_twins = channel.on_any_rank(!plan.twin_checks.empty());
}

}  // namespace meshckpt::internal
