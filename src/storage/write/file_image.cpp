#include "storage/write/file_image.hpp"

#include <algorithm>
#include <cstring>
#include <new>

#include "base/hash.hpp"
#include "storage/hdf5/driver.hpp"

namespace meshckpt::internal {

/// An open file, as HDF5's virtual file layer sees it.
struct FileImage::Driver {
  H5FD_t base{};
  FileImage* image = nullptr;
  /// HDF5's "end of allocation", which it sets low while it looks for the superblock.
  haddr_t allocated = 0;

  static Driver& of(H5FD_t* file) { return *reinterpret_cast<Driver*>(file); }
  static const Driver& of(const H5FD_t* file) { return *reinterpret_cast<const Driver*>(file); }

  static H5FD_t* open(const char* /*name*/, unsigned /*flags*/, hid_t access, haddr_t /*most*/) {
    auto* driver = new (std::nothrow) Driver;
    if (driver == nullptr) return nullptr;
    driver->image = *static_cast<FileImage* const*>(H5Pget_driver_info(access));
    return &driver->base;
  }

  static herr_t close(H5FD_t* file) {
    delete &of(file);
    return 0;
  }

  /// No feature, so that HDF5 neither pools allocations nor merges transfers across a gap.
  static herr_t query(const H5FD_t* /*file*/, unsigned long* features) {
    *features = 0;
    return 0;
  }

  static haddr_t get_eoa(const H5FD_t* file, H5FD_mem_t /*kind*/) {
    const Driver& driver = of(file);
    return std::max<haddr_t>(driver.allocated, driver.image->free_from_);
  }

  static herr_t set_eoa(H5FD_t* file, H5FD_mem_t /*kind*/, haddr_t end) {
    of(file).allocated = end;
    return 0;
  }

  static haddr_t get_eof(const H5FD_t* file, H5FD_mem_t /*kind*/) { return of(file).image->end_; }

  static haddr_t allocate(H5FD_t* file, H5FD_mem_t kind, hid_t /*transfer*/, hsize_t bytes) {
    std::optional<std::int64_t>& placed = of(file).image->next_dataset_;
    if (kind == H5FD_MEM_DRAW && placed) return *std::exchange(placed, std::nullopt);
    const haddr_t offset = get_eoa(file, kind);
    of(file).allocated = offset + bytes;
    return offset;
  }

  static herr_t read(H5FD_t* file, H5FD_mem_t /*kind*/, hid_t /*transfer*/, haddr_t offset, std::size_t bytes,
                     void* out) {
    const Stretch& stretch = of(file).image->stretch_at(static_cast<std::int64_t>(offset));
    const std::size_t at = std::min<std::size_t>(offset - stretch.offset, stretch.bytes.size());
    std::memset(out, 0, bytes);
    std::copy_n(stretch.bytes.data() + at, std::min(bytes, stretch.bytes.size() - at), static_cast<std::byte*>(out));
    return 0;
  }

  static herr_t write(H5FD_t* file, H5FD_mem_t /*kind*/, hid_t /*transfer*/, haddr_t offset, std::size_t bytes,
                      const void* data) {
    try {
      of(file).image->put(static_cast<std::int64_t>(offset), {static_cast<const std::byte*>(data), bytes});
      return 0;
    } catch (const std::bad_alloc&) {
      return -1;
    }
  }

  static herr_t truncate(H5FD_t* file, hid_t /*transfer*/, hbool_t /*closing*/) {
    of(file).image->end_ = static_cast<std::int64_t>(get_eoa(file, H5FD_MEM_DEFAULT));
    return 0;
  }

  static hid_t registered(const hdf5::Scope& scope) {
    H5FD_class_t extras{};
    extras.fapl_size = sizeof(void*);
    extras.alloc = allocate;
    extras.truncate = truncate;
    const H5FD_mem_t free_lists[] = H5FD_FLMAP_DICHOTOMY;  // NOLINT(modernize-avoid-c-arrays): HDF5's initialiser
    std::copy(std::begin(free_lists), std::end(free_lists), std::begin(extras.fl_map));
    return hdf5::registered_driver<Driver>(scope, "meshckpt_image", 477, extras);
  }
};

hdf5::Handle FileImage::open(const hdf5::Scope& scope) {
  FileImage* self = this;
  const hdf5::Handle access = hdf5::unlocked_access(scope);
  scope.check(H5Pset_driver(*access, Driver::registered(scope), &self), "choose a file driver");
  hdf5::use_checksummed_metadata(scope, *access);
  if (end_ > 0) return hdf5::Handle(scope.check(H5Fopen("image", H5F_ACC_RDWR, *access), "open its image"));
  const hdf5::Handle creation = hdf5::untimed_creation(scope, H5P_FILE_CREATE);
  return hdf5::Handle(scope.check(H5Fcreate("image", H5F_ACC_TRUNC, *creation, *access), "create its image"));
}

void FileImage::leave_gap_until(std::int64_t offset, std::span<const std::byte> followed_by) {
  stretches_.push_back({offset, {followed_by.begin(), followed_by.end()}});
  free_from_ = offset + std::ssize(followed_by);
}

void FileImage::put(std::int64_t offset, std::span<const std::byte> bytes) {
  Stretch& stretch = stretch_at(offset);
  const auto at = static_cast<std::size_t>(offset - stretch.offset);
  if (stretch.bytes.size() < at + bytes.size()) stretch.bytes.resize(at + bytes.size());
  std::copy(bytes.begin(), bytes.end(), stretch.bytes.data() + at);
}

void FileImage::write_to(const File& file) const {
  Envelope envelope{end_, covered_};
  for (const Stretch& stretch : stretches_) {
    const auto bytes = std::span(stretch.bytes).first(std::min(std::ssize(stretch.bytes), end_ - stretch.offset));
    file.write(stretch.offset, bytes);
    envelope.ranges.push_back({stretch.offset, std::ssize(bytes), checksum(bytes)});
  }
  write_envelope(file, envelope);
}

FileImage::Stretch& FileImage::stretch_at(std::int64_t offset) {
  return *std::find_if(stretches_.rbegin(), stretches_.rend(), [&](const Stretch& s) { return s.offset <= offset; });
}

}  // namespace meshckpt::internal
