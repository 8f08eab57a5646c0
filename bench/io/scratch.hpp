#pragma once

#include <cstdint>
#include <filesystem>

/// The benchmark's files and the caches above them, between measurements. A failure throws on its own rank.
namespace meshckpt::bench {

/// Collective. Returns once all nodes see `directory`, and the same names and sizes under it. The client of a
/// distributed file system shows another node's changes only when its cache expires.
void wait_until_nodes_agree(const std::filesystem::path& directory);
/// Collective.
void make_shared_directory(const std::filesystem::path& path);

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

  /// A name in it that has not been used, so that no node has a deleted file cached under it. All ranks call it alike.
  [[nodiscard]] std::filesystem::path new_path();

 private:
  std::filesystem::path path_;
  int paths_given_ = 0;
};

}  // namespace meshckpt::bench
