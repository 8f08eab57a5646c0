#pragma once

#include <string>
#include <vector>

#include "base/numbers.hpp"
#include "geometry/mesh_shape.hpp"
#include "plan/planner.hpp"
#include "plan/rounds.hpp"

namespace meshckpt::test {

/// Plans float32 tensors for all ranks of a job in one process.
class PlannedJob {
 public:
  explicit PlannedJob(const std::vector<Axis>& axes, int ranks) : mesh_(axes, ranks), held_(ranks) {}

  void add(const Shape& shape, const std::string& layout);
  /// By rank, its boxes.
  void add(const Shape& shape, const std::vector<std::vector<Box>>& boxes);

  /// By rank.
  [[nodiscard]] std::vector<internal::Plan> plan(const internal::PlanRules& rules) const;

 private:
  internal::MeshShape mesh_;
  std::vector<internal::PlanTensor> tensors_;
  std::vector<internal::HeldRegions> held_;
};

/// Blocks of 1 MiB and chunks of 8 MiB.
[[nodiscard]] internal::PlanRules usual_rules(internal::Direction direction);

/// By rank, the lowest rank on its host.
[[nodiscard]] std::vector<int> hosts_of(int ranks_per_host, int ranks);

[[nodiscard]] std::int64_t owned_bytes(const internal::Plan& plan);
[[nodiscard]] std::int64_t bytes_with_other_owners(const internal::Plan& plan);

}  // namespace meshckpt::test
