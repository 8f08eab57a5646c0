#pragma once

#include "base/errors.hpp"
#include "base/host_name.hpp"

namespace meshckpt::internal {

/// Runs `work` on the local tier's folder, and names the host in whatever it throws.
template <class Work>
auto on_this_host(Work&& work) {
  try {
    return work();
  } catch (...) {
    const Error error = current_error();
    throw Error(error.code(), fmt::format("{}, on host {}", error.cause(), host_name()), error.subject());
  }
}

}  // namespace meshckpt::internal
