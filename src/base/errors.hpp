#pragma once

#include <fmt/core.h>

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "meshckpt/error.hpp"

namespace meshckpt::internal {

template <class... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> cause, Args&&... args) {
  throw Error(code, fmt::format(cause, std::forward<Args>(args)...));
}

/// `subject` is the entry or file concerned.
template <class... Args>
[[noreturn]] void fail_on(std::string subject, ErrorCode code, fmt::format_string<Args...> cause, Args&&... args) {
  throw Error(code, fmt::format(cause, std::forward<Args>(args)...), std::move(subject));
}

/// The error for a failed system call: "PATH: cannot VERB: REASON".
[[nodiscard]] Error system_error(int error_number, std::string_view verb, const std::filesystem::path& path);

/// The exception being handled, as an `Error`. One of an unknown type gets the code `otherwise`.
[[nodiscard]] Error current_error(ErrorCode otherwise = ErrorCode::internal);

/// `error` with its action set, unless it has one.
[[nodiscard]] Error with_action(const Error& error, std::string action);

/// Runs `work`, and names `action` in whatever it throws.
template <class Work>
auto doing(const std::string& action, Work&& work) {
  try {
    return work();
  } catch (...) {
    throw with_action(current_error(), action);
  }
}

/// Keeps a rank's first failure, so that the rank can stay in step with the others until all agree on it.
class FirstFailure {
 public:
  /// Runs `work` unless something has failed already. Returns whether it ran and succeeded.
  template <class Work>
  bool attempt(Work&& work) {
    return !error_ && always(std::forward<Work>(work));
  }

  /// Runs `work` even after a failure, as collective calls and clean-ups must be.
  template <class Work>
  bool always(Work&& work) {
    try {
      work();
      return true;
    } catch (...) {
      record(current_error());
      return false;
    }
  }

  void record(const Error& error) {
    if (!error_) error_ = error;
  }
  [[nodiscard]] const std::optional<Error>& error() const noexcept { return error_; }

 private:
  std::optional<Error> error_;
};

}  // namespace meshckpt::internal
