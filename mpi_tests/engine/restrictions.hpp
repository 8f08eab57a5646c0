#pragma once

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "harness/world.hpp"

namespace meshckpt::test {

/// Collective. Takes permissions from a file or folder while it lives. Root is bound by them too, since this thread
/// sets aside its power to override them.
class WithoutPermissions {
 public:
  WithoutPermissions(std::filesystem::path path, std::filesystem::perms removed) : path_(std::move(path)) {
    on_rank_zero([&] { std::filesystem::permissions(path_, removed, std::filesystem::perm_options::remove); });
    syscall(SYS_capget, &header_, before_.data());
    auto reduced = before_;
    reduced[0].effective &= ~(1U << CAP_DAC_OVERRIDE | 1U << CAP_DAC_READ_SEARCH);
    syscall(SYS_capset, &header_, reduced.data());
  }
  WithoutPermissions(const WithoutPermissions&) = delete;
  WithoutPermissions& operator=(const WithoutPermissions&) = delete;

  ~WithoutPermissions() {
    syscall(SYS_capset, &header_, before_.data());
    std::error_code ignored;
    std::filesystem::permissions(path_, std::filesystem::perms::owner_all, std::filesystem::perm_options::add, ignored);
  }

  /// Collective. Whether an access (R_OK or W_OK) is refused now. MooseFS and CephFS refuse root nothing.
  [[nodiscard]] bool refuses(int access) const {
    return gather_all(::faccessat(AT_FDCWD, path_.c_str(), access, AT_EACCESS) != 0 ? "refused" : "").front() ==
           "refused";
  }

 private:
  std::filesystem::path path_;
  __user_cap_header_struct header_{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> before_{};
};

/// Local. While it lives, writes past `bytes` of any file fail, as they would on a disk that has filled up.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  FileSizeLimit(const FileSizeLimit&) = delete;
  FileSizeLimit& operator=(const FileSizeLimit&) = delete;

  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit before_{};
};

}  // namespace meshckpt::test
