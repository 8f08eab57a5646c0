#include "device/shared_library.hpp"

#include <dlfcn.h>
#include <link.h>

#include <utility>

#include "base/errors.hpp"

namespace meshckpt::internal {

SharedLibrary::SharedLibrary(void* handle, std::string name) : handle_(handle), name_(std::move(name)) {}

std::uint64_t SharedLibrary::loads_so_far() noexcept {
  std::uint64_t loads = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* first, std::size_t /*size*/, void* result) {
        *static_cast<std::uint64_t*>(result) = first->dlpi_adds;
        return 1;
      },
      &loads);
  return loads;
}

std::optional<SharedLibrary> SharedLibrary::loaded(const std::vector<std::string>& sonames) {
  for (const std::string& soname : sonames) {
    if (void* handle = dlopen(soname.c_str(), RTLD_LAZY | RTLD_NOLOAD)) return SharedLibrary(handle, soname);
  }
  return std::nullopt;
}

SharedLibrary SharedLibrary::open(const std::vector<std::string>& sonames, const std::string& folder) {
  if (std::optional<SharedLibrary> library = loaded(sonames)) return *library;
  std::string first_reason;
  for (const std::string& soname : sonames) {
    std::vector<std::string> paths = {soname};
    if (!folder.empty()) paths.push_back(fmt::format("{}/{}", folder, soname));
    for (const std::string& path : paths) {
      if (void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return {handle, path};
      if (first_reason.empty()) first_reason = dlerror();  // NOLINT(concurrency-mt-unsafe): per thread in glibc
    }
  }
  fail(ErrorCode::unsupported, "{}", first_reason);
}

void* SharedLibrary::find(const char* name) const noexcept {
  return dlsym(handle_, name);
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = find(name);
  if (address == nullptr) fail(ErrorCode::unsupported, "{} is too old: it lacks {}", name_, name);
  return address;
}

}  // namespace meshckpt::internal
