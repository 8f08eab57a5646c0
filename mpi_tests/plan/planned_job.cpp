#include "planned_job.hpp"

#include <numeric>

#include "plan/mail.hpp"

namespace meshckpt::test {

using namespace internal;

void PlannedJob::add(const Shape& shape, const std::string& layout) {
  std::vector<std::vector<Box>> boxes(mesh_.ranks());
  for (int rank = 0; rank < mesh_.ranks(); ++rank) boxes[rank] = {mesh_.local_box(shape, Layout::parse(layout), rank)};
  add(shape, boxes);
}

void PlannedJob::add(const Shape& shape, const std::vector<std::vector<Box>>& boxes) {
  tensors_.push_back({"t" + std::to_string(tensors_.size()), shape, DType::float32});
  for (std::size_t rank = 0; rank < held_.size(); ++rank) {
    std::vector<Region>& regions = held_[rank].emplace_back();
    for (const Box& box : boxes[rank]) {
      if (!box.empty()) regions.push_back(Region::of(box));
    }
  }
}

std::vector<Plan> PlannedJob::plan(const PlanRules& rules) const {
  Plan shared;
  shared.tensors = tensors_;
  std::vector<std::uint32_t> all(tensors_.size());
  std::iota(all.begin(), all.end(), 0);
  add_units(shared, all, {.on_device = rules.may_use_nccl}, rules.granule_bytes, rules.chunk_bytes / 2);
  std::int64_t bytes = 0;
  for (Unit& unit : shared.units) unit.bytes_before = std::exchange(bytes, bytes + unit_bytes(shared, unit));

  std::vector<std::vector<Holding>> by_unit(shared.units.size());
  for (int rank = 0; rank < mesh_.ranks(); ++rank) {
    for (const auto& [planner, holdings] : holdings_by_planner(shared, held_[rank], rank, mesh_.ranks())) {
      for (const Holding& holding : holdings) by_unit[holding.unit].push_back(holding);
    }
  }
  std::map<int, Orders> orders;
  for (std::uint32_t unit = 0; unit < by_unit.size(); ++unit) {
    shared.round_counts.push_back(plan_unit(shared, unit, by_unit[unit], rules, orders));
  }
  std::vector<Mail> from_planners(mesh_.ranks());
  std::vector<Mail> from_messengers(mesh_.ranks());
  for (const auto& [rank, own] : orders) {
    from_planners[rank][0] = wire::encode(own);
    for (auto& [twin, message] : pass_on_orders(from_planners[rank], rank)) from_messengers[twin][rank] = message;
  }
  std::vector<Plan> plans(mesh_.ranks(), shared);
  for (int rank = 0; rank < mesh_.ranks(); ++rank) {
    follow_orders(plans[rank], from_planners[rank], from_messengers[rank], held_[rank], rank, rules.nodes);
  }
  return plans;
}

PlanRules usual_rules(Direction direction) {
  return {.direction = direction, .granule_bytes = mib, .chunk_bytes = 8 * mib};
}

std::vector<int> hosts_of(int ranks_per_host, int ranks) {
  std::vector<int> nodes(ranks);
  for (int rank = 0; rank < ranks; ++rank) nodes[rank] = rank / ranks_per_host * ranks_per_host;
  return nodes;
}

std::int64_t owned_bytes(const Plan& plan) {
  std::int64_t bytes = 0;
  for (const Round& round : plan.rounds) bytes += round.chunk_bytes;
  return bytes;
}

std::int64_t bytes_with_other_owners(const Plan& plan) {
  std::int64_t bytes = 0;
  for (const Round& round : plan.rounds) {
    for (const Link& link : round.owners) bytes += link.bytes;
  }
  return bytes;
}

}  // namespace meshckpt::test
