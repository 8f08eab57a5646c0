#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <utility>

#include "base/wire.hpp"
#include "plan/planner.hpp"
#include "plan/rounds.hpp"

/// The three local stages of planning, each from the messages that a rank gets to those that it sends.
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

void follow_orders(Plan& plan, const Mail& orders, const HeldRegions& held, int rank);

}  // namespace meshckpt::internal
