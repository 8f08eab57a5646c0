#include "storage/posix/space.hpp"

#include <sys/vfs.h>

#include "base/errors.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "storage/posix/file.hpp"
#include "storage/posix/file_system.hpp"

namespace meshckpt::internal {

void require_space(std::span<const PlannedFile> files) {
  if (files.empty()) return;
  const std::filesystem::path folder = files.front().path.parent_path();
  std::int64_t needed = 0;
  for (const PlannedFile& file : files) needed += round_up(file.bytes, 4 * kib);

  struct statfs system {};
  const bool is_known = ::statfs(folder.c_str(), &system) == 0 && system.f_blocks > 0;
  const double free_bytes = static_cast<double>(system.f_bfree) * static_cast<double>(system.f_frsize);
  if (is_known && free_bytes < static_cast<double>(needed)) {
    fail_on(folder.string(), ErrorCode::no_space, "cannot reserve {}: No space left on device, which has {} free",
            format_bytes(needed), format_bytes(static_cast<std::int64_t>(free_bytes)));
  }
}

void reserve_space(std::span<const PlannedFile> files) {
  if (files.empty()) return;
  // On tmpfs, fallocate has one rank clear all the pages that the others are about to fill.
  const bool allocates = file_system_of(files.front().path).kind != FileSystemKind::memory;
  std::size_t begun = 0;
  try {
    for (const PlannedFile& planned : files) {
      File file = File::open_to_write(planned.path);
      ++begun;
      if (!allocates || !file.allocate(planned.bytes)) file.resize(planned.bytes);
      file.close();
    }
  } catch (const Error&) {
    // The next call would count that space as somebody else's.
    for (const PlannedFile& planned : files.first(begun)) {
      FirstFailure().attempt([&] { File::open_to_write(planned.path).resize(0); });
    }
    throw;
  }
}

}  // namespace meshckpt::internal
