#include "bench/io/scratch.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <mpi.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "base/numbers.hpp"
#include "bench/io/descriptor.hpp"
#include "bench/meters/world.hpp"

namespace meshckpt::bench {
namespace {

/// NFS keeps what it knows of a directory for up to a minute.
constexpr auto longest_cache_life = std::chrono::seconds(75);

/// A hash of the names and sizes of the files that this node sees under `directory`, if it can list them.
std::optional<double> fingerprint(const std::filesystem::path& directory) {
  std::uint32_t sum = 0;
  try {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(directory)) {
      if (!entry.is_regular_file()) continue;
      const std::string file = entry.path().string() + " " + std::to_string(entry.file_size());
      sum += static_cast<std::uint32_t>(std::hash<std::string>{}(file));
    }
  } catch (const std::filesystem::filesystem_error&) {
    return std::nullopt;
  }
  return sum;
}

std::int64_t cached_bytes(const Descriptor& file, std::int64_t bytes) {
  if (bytes == 0) return 0;
  const std::int64_t page = ::sysconf(_SC_PAGESIZE);
  std::vector<unsigned char> pages(internal::ceil_div(bytes, page));
  void* const mapping = ::mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file.get(), 0);
  file.check(mapping != MAP_FAILED, "map");
  const int result = ::mincore(mapping, bytes, pages.data());
  ::munmap(mapping, bytes);
  file.check(result == 0, "examine");
  return page * std::count_if(pages.begin(), pages.end(), [](unsigned char flags) { return (flags & 1) != 0; });
}

/// Returns the bytes that stay. The kernel passes over pages that are busy at that moment, so it is asked again.
std::int64_t drop_pages(const Descriptor& file, std::int64_t bytes) {
  std::int64_t cached = bytes;
  for (int attempt = 0; attempt < 3 && cached > 0; ++attempt) {
    (void)::fdatasync(file.get());
    (void)::posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
    cached = cached_bytes(file, bytes);
  }
  return cached;
}

}  // namespace

void wait_until_nodes_agree(const std::filesystem::path& directory) {
  const bool looks = is_first_on_node();
  const auto give_up = std::chrono::steady_clock::now() + longest_cache_life;
  // Nobody looks before the last change is made, or its absence would be cached.
  world_barrier();
  while (true) {
    const std::optional<double> seen = looks ? fingerprint(directory) : std::nullopt;
    const bool is_missing = world_maximum(looks && !seen ? 1 : 0) > 0;
    const double largest = world_maximum(seen.value_or(0));
    if (!is_missing && world_maximum(seen && *seen != largest ? 1 : 0) == 0) return;
    if (std::chrono::steady_clock::now() > give_up) {
      throw std::runtime_error("the nodes do not see the same files in " + directory.string() +
                               "; give a --dir on a file system that they share");
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

void make_shared_directory(const std::filesystem::path& path) {
  if (world_rank() == 0) std::filesystem::create_directory(path);
  wait_until_nodes_agree(path);
}

void settle(const std::filesystem::path& directory) {
  if (world_rank() == 0) {
    const Descriptor opened(directory, O_RDONLY);
    opened.check(::syncfs(opened.get()) == 0, "sync");
  }
  world_barrier();
}

void remove_and_settle(const std::filesystem::path& path) {
  world_barrier();
  if (world_rank() == 0) std::filesystem::remove_all(path);
  settle(path.parent_path());
}

void wake_memory_for(const std::filesystem::path& directory, std::int64_t bytes) {
  struct statfs system {};
  if (::statfs(directory.c_str(), &system) != 0 || system.f_type != TMPFS_MAGIC) return;
  const std::int64_t share = bytes / world_size() * 5 / 4;
  void* const pages = ::mmap(nullptr, share, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  world_barrier();
  if (pages != MAP_FAILED) ::munmap(pages, share);
}

bool drop_from_cache(const std::filesystem::path& directory) {
  wait_until_nodes_agree(directory);
  std::int64_t still_cached = 0;
  if (is_first_on_node()) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(directory)) {
      if (!entry.is_regular_file()) continue;
      const Descriptor file(entry.path(), O_RDONLY);
      still_cached += drop_pages(file, static_cast<std::int64_t>(entry.file_size()));
    }
  }
  return world_maximum(static_cast<double>(still_cached)) == 0;
}

ScratchDirectory::ScratchDirectory(const std::filesystem::path& parent) {
  std::string name = (parent / "meshckpt-bench-XXXXXX").string();
  if (world_rank() == 0) {
    std::filesystem::create_directories(parent);
    if (::mkdtemp(name.data()) == nullptr) throw internal::system_error(errno, "make a directory in", parent);
  }
  MPI_Bcast(name.data(), static_cast<int>(name.size()), MPI_CHAR, 0, MPI_COMM_WORLD);
  path_ = name;
  wait_until_nodes_agree(path_);
}

std::filesystem::path ScratchDirectory::new_path() {
  return path_ / ("trial-" + std::to_string(++paths_given_));
}

ScratchDirectory::~ScratchDirectory() {
  const bool is_failing = std::uncaught_exceptions() > 0;
  if (!is_failing) world_barrier();
  std::error_code ignored;
  if (is_failing || world_rank() == 0) std::filesystem::remove_all(path_, ignored);
}

}  // namespace meshckpt::bench
