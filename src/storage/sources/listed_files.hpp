#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>

#include "base/errors.hpp"
#include "storage/format/inventory.hpp"
#include "storage/posix/caches.hpp"
#include "storage/sources/foreign_source.hpp"

/// The one rule for reading a source: every rank reads the very files that its inventory was made from, and a failure
/// counts only once no cache can have caused it.
namespace meshckpt::internal {

/// What tells this file from another that may get its name.
[[nodiscard]] StoredFile identify(const File& file);

/// Throws unless the server still has these files. A host can read all of a deleted one from its cache.
void require_on_server(const Inventory& inventory);

/// Local. The files of an inventory, which must outlive this. For any number of threads.
class ListedFiles {
 public:
  explicit ListedFiles(const Inventory& inventory) : inventory_(inventory) {}

  /// Calls `work` with a file, and after a failure again as `CacheWait` does. The file stays open after a first call
  /// that succeeds. Throws `not_found` if this host has another file under that name, or none.
  template <class Work>
  auto read(std::uint32_t number, Work work) {
    return share(number, [&](const std::shared_ptr<const File>& file) { return work(*file); });
  }

  /// The same, for `work` that holds on to the file.
  template <class Work>
  auto share(std::uint32_t number, Work work) {
    return wait_.outlast(inventory_.files[number].path, [&](Caching caching) {
      return work(caching == Caching::allowed ? kept(number) : std::make_shared<const File>(reopened(number)));
    });
  }

  /// What reads the tensors of a foreign source, opened at the first call.
  [[nodiscard]] const ForeignTensors& foreign_tensors();

 private:
  [[nodiscard]] std::shared_ptr<const File> kept(std::uint32_t number);
  [[nodiscard]] File reopened(std::uint32_t number);
  [[nodiscard]] File open(std::uint32_t number, Caching caching) const;

  const Inventory& inventory_;
  CacheWait wait_;
  std::mutex mutex_;
  std::map<std::uint32_t, std::shared_ptr<const File>> kept_;
  std::shared_ptr<const ForeignTensors> foreign_tensors_;
};

/// Local, on the rank that made `inventory` from `path`. Throws `conflict` if the source has been replaced since, and
/// `not_found` if it has been deleted.
void require_as_listed(const std::filesystem::path& path, const Inventory& inventory);

/// The same, collective over `ranks`, a `Channel` or a `Team` whose rank 0 has made `inventory`.
template <class Ranks>
void require_as_listed(Ranks& ranks, const std::filesystem::path& path, const Inventory& inventory) {
  ranks.together("look for a replacement", [&] {
    if (ranks.is_root()) require_as_listed(path, inventory);
  });
}

/// `error`, for a source that is still as it was listed. If a rank could not find a file of it, that rank is to blame.
[[nodiscard]] Error with_source_unchanged(const Error& error, const Inventory& inventory);

/// Collective. Runs collective `work`, which reads the source. Reading across a replacement looks like damage, or
/// without checksums like success, and must not pass for either.
template <class Ranks, class Work>
void read_as_listed(Ranks& ranks, const std::filesystem::path& path, const Inventory& inventory, Work work) {
  try {
    work();
  } catch (const Error& error) {
    if (!may_come_from_a_cache(error)) throw;
    require_as_listed(ranks, path, inventory);
    throw with_source_unchanged(error, inventory);
  }
  if (inventory.kind != SourceKind::checkpoint) require_as_listed(ranks, path, inventory);
}

}  // namespace meshckpt::internal
