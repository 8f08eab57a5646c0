#include "storage/write/habits.hpp"

#include <algorithm>
#include <bit>

#include "base/numbers.hpp"

namespace meshckpt::internal {

Habits habits_of(const FileSystem& system) {
  constexpr std::string_view slower = "MPI-IO is slower";
  switch (system.kind) {
    case FileSystemKind::plain_disk:
      return {.name = "a local disk", .against_mpi_io = slower, .bypasses_cache = true};
    case FileSystemKind::other_disk:
      return {.name = "a local disk"};
    case FileSystemKind::memory:
      return {.name = "tmpfs", .against_mpi_io = slower, .rivals = Rivals::ranks};
    case FileSystemKind::nfs:
      return {.name = "NFS", .against_mpi_io = "MPI-IO locks the whole file for each write", .syncs_by_host = true};
    case FileSystemKind::lustre:
      return {.name = "Lustre", .syncs_by_host = true, .lock_bytes = mib};
    case FileSystemKind::gpfs: {
      const auto block_bytes = static_cast<std::uint64_t>(std::clamp<std::int64_t>(system.block_bytes, 0, 16 * mib));
      return {.name = "GPFS", .syncs_by_host = true, .lock_bytes = narrow<std::int64_t>(std::bit_floor(block_bytes))};
    }
    case FileSystemKind::beegfs:
      return {.name = "BeeGFS"};
    case FileSystemKind::cephfs:
      return {.name = "CephFS", .against_mpi_io = slower, .rivals = Rivals::hosts, .syncs_by_host = true};
    case FileSystemKind::glusterfs:
      return {.name = "GlusterFS", .against_mpi_io = slower};
    case FileSystemKind::moosefs:
      return {.name = "MooseFS", .against_mpi_io = slower, .bypasses_cache = true, .syncs_by_host = true};
    case FileSystemKind::unknown:
      break;
  }
  return {};
}

}  // namespace meshckpt::internal
