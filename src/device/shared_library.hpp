#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace meshckpt::internal {

/// A library loaded at run time, so that meshckpt itself loads where that library is missing. It is never unloaded.
class SharedLibrary {
 public:
  /// It grows whenever the process loads a library.
  [[nodiscard]] static std::uint64_t loads_so_far() noexcept;
  /// The first of `sonames` that the process has loaded already. For one that it has not, the system searches all
  /// folders of the library path, which may be on networked storage.
  [[nodiscard]] static std::optional<SharedLibrary> loaded(const std::vector<std::string>& sonames);

  /// One that is loaded already, since a framework's own copy must be shared; else the first that the system's search
  /// or, failing that, `folder` holds. Throws `unsupported` if there is none.
  [[nodiscard]] static SharedLibrary open(const std::vector<std::string>& sonames, const std::string& folder = {});

  /// Throws `unsupported` if the library lacks `name`.
  [[nodiscard]] void* symbol(const char* name) const;
  /// Null if it does.
  [[nodiscard]] void* find(const char* name) const noexcept;

 private:
  SharedLibrary(void* handle, std::string name);

  void* handle_;
  std::string name_;
};

}  // namespace meshckpt::internal

#define MESHCKPT_QUOTE(text) #text
/// Declares a member that points to `function` in `library`, with the type and the versioned name from its header.
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a name being declared
#define MESHCKPT_BIND(library, function) \
  decltype(&::function) function = reinterpret_cast<decltype(&::function)>((library).symbol(MESHCKPT_QUOTE(function)))
/// The same, but null if the library lacks it.
// NOLINTNEXTLINE(bugprone-macro-parentheses): as above
#define MESHCKPT_BIND_IF_PRESENT(library, function) \
  decltype(&::function) function = reinterpret_cast<decltype(&::function)>((library).find(MESHCKPT_QUOTE(function)))
