#include "group/carried/load_carrier.hpp"

#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <stdexcept>
#include <utility>
#include <vector>

#include "base/errors.hpp"

// NOLINTBEGIN(concurrency-mt-unsafe): UCX takes these settings from the environment alone, as it is loaded
namespace meshckpt::internal {
namespace {

/// Left to itself, UCX would take over the job's signal handlers, patch its allocator, and open the GPU.
constexpr std::array guest_settings = {std::pair("UCX_ERROR_SIGNALS", ""), std::pair("UCX_DEBUG_SIGNO", "0"),
                                       std::pair("UCX_MEM_EVENTS", "no"), std::pair("UCX_MODULES", "^cuda,rocm")};

void* load_as_guest(const std::filesystem::path& library) {
  std::vector<const char*> added;
  for (const auto& [variable, value] : guest_settings) {
    if (std::getenv(variable) == nullptr) ::setenv(added.emplace_back(variable), value, 0);
  }
  void* handle = ::dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  for (const char* variable : added) ::unsetenv(variable);
  return handle;
}

}  // namespace

std::unique_ptr<Carrier> load_carrier(const std::filesystem::path& library, const std::string& devices) {
  void* handle = load_as_guest(library);
  void* open = handle == nullptr ? nullptr : ::dlsym(handle, "meshckpt_open_carrier");
  if (open == nullptr) fail(ErrorCode::unsupported, "UCX cannot be loaded: {}", ::dlerror());
  try {
    return std::unique_ptr<Carrier>(reinterpret_cast<decltype(&meshckpt_open_carrier)>(open)(devices.c_str()));
  } catch (const std::runtime_error& error) {
    fail(ErrorCode::communication, "{}", error.what());
  }
}

}  // namespace meshckpt::internal
// NOLINTEND(concurrency-mt-unsafe)
