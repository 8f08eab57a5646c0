#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>

/// Timing and housekeeping over all ranks. A failure throws on its own rank, which then aborts the job.
namespace meshckpt::bench {

[[nodiscard]] int world_rank();
[[nodiscard]] int world_size();
/// Collective.
void world_barrier();
[[nodiscard]] double world_maximum(double value);

/// Local.
[[nodiscard]] double seconds_of(const std::function<void()>& work);
/// Collective. All ranks start together.
[[nodiscard]] double slowest_seconds(const std::function<void()>& work);

/// Collective. Waits until the file system has no work left, so that the next measurement does not pay for it.
void settle(const std::filesystem::path& directory);
void remove_and_settle(const std::filesystem::path& path);
/// Collective. On tmpfs, uses and frees as much memory as files of `bytes` will take. A virtual machine gives free
/// pages back to its host at odd moments, and the trial that happened to meet those would take up to twice as long.
void wake_memory_for(const std::filesystem::path& directory, std::int64_t bytes);
/// Collective. Drops the files under `directory` from every node's page cache, and returns whether that worked.
[[nodiscard]] bool drop_from_cache(const std::filesystem::path& directory);

/// A new directory that all ranks share. Collective, and so is its destructor unless an exception unwinds.
class ScratchDirectory {
 public:
  explicit ScratchDirectory(const std::filesystem::path& parent);
  ~ScratchDirectory();
  ScratchDirectory(const ScratchDirectory&) = delete;
  ScratchDirectory& operator=(const ScratchDirectory&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace meshckpt::bench
