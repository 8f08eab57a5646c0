#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <utility>

#include "base/wire.hpp"
#include "plan/planner.hpp"
#include "plan/rounds.hpp"

/// The local stages of planning, each from the messages that a rank gets to those that it sends.
namespace meshckpt::internal {

/// By the other rank.
using Mail = std::map<int, wire::Message>;

template <class T>
[[nodiscard]] Mail encode_each(std::map<int, T> items) {
  Mail mail;
  for (auto& [rank, item] : items) {
    // A planner holds one for each of thousands of ranks, so spare capacity would add up.
    (mail[rank] = wire::encode(std::exchange(item, {}))).shrink_to_fit();
  }
  return mail;
}

[[nodiscard]] Mail mail_holdings(const Plan& plan, const HeldRegions& held, int rank, int ranks);

/// Plans `units` and sets their rounds. One of which the mail says nothing is all hole.
[[nodiscard]] Mail answer_with_orders(Plan& plan, std::span<const std::uint32_t> units, const Mail& holdings,
                                      const PlanRules& rules, const std::function<void()>& note_progress);

/// In a restore: what `rank` has got from the planners as the messenger of a party.
[[nodiscard]] Mail pass_on_orders(const Mail& from_planners, int rank);

void follow_orders(Plan& plan, const Mail& from_planners, const Mail& from_messengers, const HeldRegions& held,
                   int rank, std::span<const int> nodes);

}  // namespace meshckpt::internal
