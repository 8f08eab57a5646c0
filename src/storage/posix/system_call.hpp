#pragma once

#include <cerrno>
#include <system_error>

/// A signal can interrupt any file call on Lustre, NFS and FUSE.
namespace meshckpt::internal {

/// Repeats a system call until it is not interrupted.
template <class Call>
auto retry_interrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

/// The same for a call of std::filesystem.
template <class Call>
std::error_code until_uninterrupted(Call call) {
  std::error_code failure;
  do {
    call(failure);
  } while (failure == std::errc::interrupted);
  return failure;
}

/// Whether a call failed because the file system lacks it.
[[nodiscard]] inline bool is_unsupported(int error_number) {
  return error_number == EOPNOTSUPP || error_number == ENOSYS || error_number == EINVAL;
}

}  // namespace meshckpt::internal
