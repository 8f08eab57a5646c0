#pragma once

#include <string>

#include "bench/workload/options.hpp"

namespace meshckpt::bench {

struct PlanReport {
  std::string json;
  std::string markdown;
};

/// Rehearses the planning of a save, and of a restore onto the same mesh, as far as the options measure those.
[[nodiscard]] PlanReport report_planning(const Options& options, const PlanOptions& mesh);

}  // namespace meshckpt::bench
