#include "storage/local/slot.hpp"

#include "base/errors.hpp"
#include "base/numbers.hpp"
#include "storage/posix/directory.hpp"
#include "storage/write/bulk_writer.hpp"

namespace meshckpt::internal {

Slot::Slot(std::filesystem::path spare_name, std::int64_t bytes)
    : spare_name_(std::move(spare_name)), path_(spare_name_), bytes_(round_up(bytes, File::direct_alignment)) {
  File::create(path_).close();
  try {
    std::filesystem::permissions(path_, std::filesystem::perms::owner_read | std::filesystem::perms::owner_write);
    const File file = File::open_to_write(path_);
    inode_ = file.status().inode;
    // Only space that is taken can be mapped: a store to a page that tmpfs cannot give ends the process.
    const bool is_taken = bytes_ > 0 && file.allocate(bytes_);
    if (!is_taken) file.resize(bytes_);
    if (is_taken && file_system_of(path_).kind == FileSystemKind::memory) {
      mapping_ = std::make_shared<HostBuffer>(file.map(bytes_));
    }
  } catch (...) {
    FirstFailure().attempt([this] { remove(); });
    throw;
  }
}

bool Slot::is_intact() const {
  File::Status status;
  return FirstFailure().attempt([&] { status = File::open_to_read(path_).status(); }) && status.inode == inode_ &&
         status.bytes >= bytes_;
}

void Slot::write(std::span<const std::byte> blocks, const LocalRecord& record, const std::filesystem::path& name,
                 const std::function<void()>& on_progress) const {
  constexpr std::int64_t transfer_bytes = 8 * mib;
  File file = File::open_to_write(path_);
  BulkWriter writer(4 * transfer_bytes);
  for (std::int64_t at = 0; !mapping_ && at < std::ssize(blocks); at += transfer_bytes) {
    writer.write(file, at, blocks.subspan(at, std::min(transfer_bytes, std::ssize(blocks) - at)), true);
    on_progress();
  }
  write_local_record(file, bytes_, name.filename(), record);
  mapping_ ? file.close() : file.sync_and_close();
}

void Slot::publish(const std::filesystem::path& name) {
  rename_or_fail(path_, name);
  path_ = name;
  if (!mapping_) sync_directory(path_.parent_path());
}

void Slot::retire() {
  if (path_ != spare_name_) rename_or_fail(path_, spare_name_);
  path_ = spare_name_;
}

void Slot::remove() const {
  remove_file(path_);
}

}  // namespace meshckpt::internal
