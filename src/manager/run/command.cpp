#include "manager/run/command.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <sstream>

#include "base/errors.hpp"
#include "base/launcher.hpp"
#include "base/text.hpp"

namespace meshckpt::internal {
namespace {

std::filesystem::path find_program(const std::string& name) {
  const char* path = std::getenv("PATH");  // NOLINT(concurrency-mt-unsafe): the library sets none
  std::istringstream folders(name.find('/') != std::string::npos ? "." : path != nullptr ? path : "/usr/bin:/bin");
  for (std::string folder; std::getline(folders, folder, ':');) {
    const std::filesystem::path program = std::filesystem::current_path() / folder / name;
    std::error_code unknown;
    if (std::filesystem::is_regular_file(program, unknown) && ::access(program.c_str(), X_OK) == 0) return program;
  }
  fail(ErrorCode::invalid_argument,
       "there is no program '{}' to run  (give the program and each argument apart: no shell splits them)",
       printable(name));
}

/// With these, a program that uses MPI or torch would take itself for this rank.
bool is_from_launcher(std::string_view entry) {
  const std::string_view name = entry.substr(0, entry.find('='));
  constexpr std::array prefixes = {"OMPI_", "PMI_", "PMIX_", "PRTE_", "TORCHELASTIC_"};
  constexpr std::array of_torchrun = {"RANK",       "LOCAL_RANK",  "LOCAL_WORLD_SIZE",
                                      "GROUP_RANK", "MASTER_ADDR", "MASTER_PORT"};
  const auto is_named = [&](const char* variable) { return variable != nullptr && name == variable; };
  return (std::ranges::any_of(prefixes, [&](const char* prefix) { return name.starts_with(prefix); }) &&
          !name.starts_with("OMPI_ALLOW_")) ||
         (is_under_torchrun() && std::ranges::any_of(of_torchrun, is_named)) ||
         std::ranges::any_of(launchers, [&](const Launcher& launcher) {
           return is_named(launcher.size_variable) || is_named(launcher.local_rank_variable);
         });
}

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

pid_t spawn(const std::filesystem::path& program, std::vector<std::string> words, std::vector<std::string> variables) {
  const std::vector<char*> arguments = pointers_to(words);
  const std::vector<char*> environment = pointers_to(variables);
  // Launchers send a preemption's SIGUSR1 to all processes of a job. Our threads' own mask blocks far more.
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGUSR1);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
#if __GLIBC__ * 100 + __GLIBC_MINOR__ >= 234
  // MPI's sockets would otherwise stay open after the rank has died.
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
#endif
  pid_t child = 0;
  const int reason = posix_spawn(&child, program.c_str(), &actions, &attributes, arguments.data(), environment.data());
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  if (reason != 0) throw system_error(reason, "run it", program);
  return child;
}

}  // namespace

Command::Command(std::vector<std::string> words) : program_(find_program(words.at(0))), words_(std::move(words)) {
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    if (!is_from_launcher(*entry)) environment_.emplace_back(*entry);
  }
}

void Command::run(const std::string& last_argument) const {
  std::vector<std::string> words = words_;
  words.push_back(last_argument);
  const pid_t child = spawn(program_, std::move(words), environment_);
  // It stays 0 in a program that collects all its children itself.
  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (WIFSIGNALED(status)) fail_on(words_.front(), ErrorCode::callback, "it was ended by signal {}", WTERMSIG(status));
  if (status != 0) fail_on(words_.front(), ErrorCode::callback, "it exited with status {}", WEXITSTATUS(status));
}

}  // namespace meshckpt::internal
