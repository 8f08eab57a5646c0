#include "storage/sources/listed_files.hpp"

#include <algorithm>

#include "base/hash.hpp"
#include "base/host_name.hpp"
#include "meshckpt/value.hpp"
#include "storage/posix/directory.hpp"
#include "storage/sources/read_inventory.hpp"

namespace meshckpt::internal {
namespace {

constexpr std::int64_t header_bytes = 4 * kib;

/// For two looks from one host. Either sign alone may mislead: some FUSE clients number a file anew, and `touch`
/// exists.
bool is_replacement(const StoredFile& now, const StoredFile& listed) {
  return now.inode != listed.inode && now.modified_ns != listed.modified_ns;
}

[[noreturn]] void fail_as_not_listed(const StoredFile& listed) {
  fail_on(listed.path, ErrorCode::not_found,
          "it was deleted or replaced after it was opened, or {} does not share its folder: open it again",
          host_name());
}

}  // namespace

StoredFile identify(const File& file) {
  const File::Status status = file.status();
  const std::string header = file.read_text(0, std::min(status.bytes, header_bytes));
  return {file.path().string(), status.bytes, checksum(header), status.inode, status.modified_ns};
}

void require_on_server(const Inventory& inventory) {
  for (const StoredFile& listed : inventory.files) {
    Bytes header(std::min(listed.bytes, header_bytes));
    const bool was_read = File::open_to_read(listed.path).read_past_cache(0, header) == std::ssize(header);
    if (was_read && checksum(header) != listed.header_checksum) fail_as_not_listed(listed);
  }
}

const ForeignTensors& ListedFiles::foreign_tensors() {
  const std::scoped_lock lock(mutex_);
  if (foreign_tensors_) return *foreign_tensors_;
  const ForeignFormats* const formats = installed_foreign_formats();
  if (formats == nullptr)
    fail(ErrorCode::unsupported, "only meshckpt's Python package reads it, and this rank is not in it");
  return *(foreign_tensors_ = formats->open(foreign_format(inventory_.format)));
}

std::shared_ptr<const File> ListedFiles::kept(std::uint32_t number) {
  // Far below the usual limit on descriptors, however many files a source has.
  constexpr std::size_t most_kept = 64;
  const std::scoped_lock lock(mutex_);
  if (const auto found = kept_.find(number); found != kept_.end()) return found->second;
  if (kept_.size() == most_kept) kept_.erase(kept_.begin());
  return kept_.emplace(number, std::make_shared<File>(open(number, Caching::allowed))).first->second;
}

File ListedFiles::reopened(std::uint32_t number) {
  {
    const std::scoped_lock lock(mutex_);
    kept_.erase(number);
  }
  // The part files of two saves can have the same header. Only state.h5 shows whether this is the same checkpoint.
  if (inventory_.kind == SourceKind::checkpoint && number != 0) (void)open(0, Caching::bypassed);
  return open(number, Caching::bypassed);
}

File ListedFiles::open(std::uint32_t number, Caching caching) const {
  const StoredFile& listed = inventory_.files[number];
  std::optional<File> file;
  try {
    file = File::open_to_read(listed.path, caching);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found) throw;
    fail_as_not_listed(listed);
  }
  const StoredFile found = identify(*file);
  if (found.header_checksum != listed.header_checksum) fail_as_not_listed(listed);
  if (inventory_.kind == SourceKind::checkpoint) return std::move(*file);

  // Other weights of the same model have the same header, and no checksum would refuse them. Another inode may also be
  // this host's own copy, or its own numbering, but only once its name cannot be stale.
  const bool may_be_stale = found.inode != listed.inode && !wait_.is_over() && !is_on_local_storage(listed.path);
  const bool was_replaced = inventory_.host == host_name() && is_replacement(found, listed);
  if (found.bytes != listed.bytes || may_be_stale || was_replaced) fail_as_not_listed(listed);
  return std::move(*file);
}

void require_as_listed(const std::filesystem::path& path, const Inventory& inventory) {
  const auto is_replaced = [](const StoredFile& listed) {
    return is_replacement(
        CacheWait().outlast(listed.path, [&](Caching) { return identify(File::open_to_read(listed.path)); }), listed);
  };
  const auto is_another_checkpoint = [&] {
    const Inventory now = read_inventory(path, Detail::summary);
    return std::filesystem::absolute(now.files.front().path) !=
               std::filesystem::absolute(inventory.files.front().path) ||
           now.files.front().header_checksum != inventory.files.front().header_checksum;
  };
  if (inventory.kind == SourceKind::checkpoint ? is_another_checkpoint()
                                               : std::ranges::any_of(inventory.files, is_replaced)) {
    fail_on(path.string(), ErrorCode::conflict, "another job replaced it while it was being read");
  }
}

Error with_source_unchanged(const Error& error, const Inventory& inventory) {
  const bool lacks_a_file = error.code() == ErrorCode::not_found &&
                            std::ranges::count(inventory.files, error.subject(), &StoredFile::path) > 0;
  if (!lacks_a_file) return error;
  return {ErrorCode::io, fmt::format("rank 0 reads it on {}, but {}", inventory.host, not_shared), error.subject(),
          error.rank(), error.action()};
}

}  // namespace meshckpt::internal
