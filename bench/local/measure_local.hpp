#pragma once

#include <string>

#include "bench/workload/options.hpp"

namespace meshckpt::bench {

struct LocalReport {
  std::string json;
  std::string markdown;
};

/// Collective, on two hosts or more. Times the local tier beside its baselines, for each of the save layouts.
[[nodiscard]] LocalReport measure_local_tier(const Options& options);

}  // namespace meshckpt::bench
