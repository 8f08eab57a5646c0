// HDF5 reads files through `File`. With its own driver it takes some failures of the storage for damage, which would
// have a Checkpointer set a sound step aside, and a close that fails makes it crash at exit.

#include <algorithm>
#include <memory>

#include "base/errors.hpp"
#include "storage/hdf5/driver.hpp"
#include "storage/posix/file.hpp"

namespace meshckpt::internal::hdf5 {
namespace {

struct FileToRead {
  const File* file;
  ByteRange range;
};

/// An open file, as HDF5's virtual file layer sees it.
struct ReadDriver : H5FD_t {
  explicit ReadDriver(const FileToRead& source)
      : H5FD_t{}, file(*source.file), start(source.range.offset), bytes(source.range.bytes) {}

  const File& file;
  haddr_t start;
  haddr_t bytes;
  haddr_t allocated = 0;

  /// No exception may pass through HDF5.
  template <class Work>
  static herr_t guarded(Work work) {
    FirstFailure failure;
    if (!failure.attempt(work)) Scope::blame(failure.error());
    return failure.error() ? -1 : 0;
  }

  static H5FD_t* open(const char* /*name*/, unsigned /*flags*/, hid_t access, haddr_t /*most*/) {
    // Without a file, HDF5 is after the target of a link, and no link is followed out of a file.
    const auto* source = static_cast<const FileToRead*>(H5Pget_driver_info(access));
    std::unique_ptr<ReadDriver> driver;
    if (source != nullptr) guarded([&] { driver = std::make_unique<ReadDriver>(*source); });
    return driver.release();
  }

  static herr_t close(H5FD_t* opened) {
    delete static_cast<ReadDriver*>(opened);
    return 0;
  }

  static herr_t query(const H5FD_t* /*opened*/, unsigned long* features) {
    *features = H5FD_FEAT_ACCUMULATE_METADATA | H5FD_FEAT_DATA_SIEVE;
    return 0;
  }

  static haddr_t get_eoa(const H5FD_t* opened, H5FD_mem_t /*kind*/) {
    return static_cast<const ReadDriver*>(opened)->allocated;
  }

  static herr_t set_eoa(H5FD_t* opened, H5FD_mem_t /*kind*/, haddr_t end) {
    static_cast<ReadDriver*>(opened)->allocated = end;
    return 0;
  }

  static haddr_t get_eof(const H5FD_t* opened, H5FD_mem_t /*kind*/) {
    return static_cast<const ReadDriver*>(opened)->bytes;
  }

  /// HDF5 guesses at sizes, and expects zeros past the end.
  static herr_t read(H5FD_t* opened, H5FD_mem_t /*kind*/, hid_t /*transfer*/, haddr_t offset, std::size_t count,
                     void* out) {
    const auto& driver = *static_cast<ReadDriver*>(opened);
    const std::span<std::byte> all(static_cast<std::byte*>(out), count);
    const std::size_t stored = offset < driver.bytes ? std::min<haddr_t>(count, driver.bytes - offset) : 0;
    std::ranges::fill(all.subspan(stored), std::byte{});
    return guarded([&] { driver.file.read(static_cast<std::int64_t>(driver.start + offset), all.first(stored)); });
  }

  static herr_t write(H5FD_t* /*opened*/, H5FD_mem_t /*kind*/, hid_t /*transfer*/, haddr_t /*offset*/,
                      std::size_t /*count*/, const void* /*data*/) {
    return -1;
  }
};

}  // namespace

Handle open_to_read(const Scope& scope, const File& file, std::optional<ByteRange> member) {
  const FileToRead source{&file, member ? *member : ByteRange{0, file.size()}};
  H5FD_class_t extras{};
  extras.fapl_size = sizeof(FileToRead);
  const Handle access = unlocked_access(scope);
  const hid_t driver = registered_driver<ReadDriver>(scope, "meshckpt_read", 478, extras);
  scope.check(H5Pset_driver(*access, driver, &source), "choose a file driver");
  return Handle(scope.check(H5Fopen(file.path().c_str(), H5F_ACC_RDONLY, *access), "open it"));
}

}  // namespace meshckpt::internal::hdf5
