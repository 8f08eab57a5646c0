#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace meshckpt::internal {

/// A program that a rank runs beside the job. It is no part of the job: it gets none of the launcher's variables, and
/// does not take the job's SIGUSR1.
class Command {
 public:
  /// Finds the program as a shell would, and copies the environment. Throws `invalid_argument` if there is none.
  explicit Command(std::vector<std::string> words);

  /// Adds the argument, and waits for the program to end. Throws unless it has succeeded.
  void run(const std::string& last_argument) const;

 private:
  std::filesystem::path program_;
  std::vector<std::string> words_;
  std::vector<std::string> environment_;
};

}  // namespace meshckpt::internal
