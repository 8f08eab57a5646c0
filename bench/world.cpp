#include "world.hpp"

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
#include <thread>
#include <vector>

#include "base/numbers.hpp"
#include "base/stopwatch.hpp"
#include "descriptor.hpp"

namespace meshckpt::bench {
namespace {

/// MPI's own waits spin, which would take processor time from a rank that is still being timed.
void wait_asleep(MPI_Request request) {
  for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && done == 0;) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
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

bool is_first_on_node() {
  MPI_Comm node = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  int rank = 0;
  MPI_Comm_rank(node, &rank);
  MPI_Comm_free(&node);
  return rank == 0;
}

}  // namespace

int world_rank() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

int world_size() {
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  return size;
}

void world_barrier() {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  wait_asleep(request);
}

double world_maximum(double value) {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD, &request);
  wait_asleep(request);
  return value;
}

double seconds_of(const std::function<void()>& work) {
  double seconds = 0;
  {
    const internal::Stopwatch stopwatch(seconds);
    work();
  }
  return seconds;
}

double slowest_seconds(const std::function<void()>& work) {
  MPI_Barrier(MPI_COMM_WORLD);
  return world_maximum(seconds_of(work));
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
}

ScratchDirectory::~ScratchDirectory() {
  const bool is_failing = std::uncaught_exceptions() > 0;
  if (!is_failing) world_barrier();
  std::error_code ignored;
  if (is_failing || world_rank() == 0) std::filesystem::remove_all(path_, ignored);
}

}  // namespace meshckpt::bench
