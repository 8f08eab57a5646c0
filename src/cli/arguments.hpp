#pragma once

#include "cli/commands/commands.hpp"

namespace meshckpt::internal::cli {

struct Invocation {
  /// Null if all that was asked for, such as help, has been printed.
  Status (*command)(const Request&, LaunchedTeam&) = nullptr;
  Request request;
  /// Whether the processes of a launcher act as one.
  bool shares_work = false;
};

/// Throws `invalid_argument` for a wrong command line.
void parse_arguments(int argc, char** argv, Invocation& invocation);

}  // namespace meshckpt::internal::cli
