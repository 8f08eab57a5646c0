#pragma once

#include <optional>
#include <string>

#include "bench/workload/options.hpp"

namespace meshckpt::bench {

struct Command {
  enum class Kind { measure, plan, describe, tune, local };

  Kind kind = Kind::measure;
  Options options;
  PlanOptions plan;
  double tune_seconds = 240;
  /// Where the JSON goes. Empty for standard output, in place of the tables.
  std::optional<std::string> json;
  /// Set if there is nothing to run: print `message` and exit with this status.
  std::optional<int> exit_status;
  std::string message;
};

[[nodiscard]] Command parse_command_line(int argc, char** argv);

}  // namespace meshckpt::bench
