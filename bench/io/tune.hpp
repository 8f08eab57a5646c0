#pragma once

#include <string>

#include "bench/workload/options.hpp"

namespace meshckpt::bench {

/// Collective. Tries other settings than the present ones for about `seconds`. Returns a shell script that exports
/// those that were clearly faster, with the evidence as comments.
[[nodiscard]] std::string tune(const Options& options, double seconds);

}  // namespace meshckpt::bench
