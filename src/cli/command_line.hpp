#pragma once

namespace meshckpt::internal::cli {

/// The whole command, for a process that does nothing else. Returns its exit status.
[[nodiscard]] int run_command_line(int argc, char** argv);

}  // namespace meshckpt::internal::cli
