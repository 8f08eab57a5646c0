#pragma once

#include <hdf5.h>

#include <filesystem>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "meshckpt/box.hpp"
#include "meshckpt/dtype.hpp"
#include "meshckpt/error.hpp"
#include "storage/posix/byte_range.hpp"
#include "storage/posix/file.hpp"

/// The one checked layer over HDF5's C API.
namespace meshckpt::internal::hdf5 {

/// Every use of HDF5 lies within one. It keeps our other threads out, since HDF5 is not thread-safe, and silences
/// HDF5's own printing until it ends. Scopes may nest.
class Scope {
 public:
  /// Failures within are about `subject`, and get `code` unless the system gave a reason.
  Scope(std::string subject, ErrorCode code);
  ~Scope();
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  /// Passes a result through, or throws "cannot VERB" with the reason from HDF5's error stack.
  template <class Result>
  Result check(Result result, std::string_view verb) const {
    if (result < 0) throw_last_error(verb);
    return result;
  }

  /// For a file driver of ours: what `check` throws when the call that is under way fails.
  static void blame(const std::optional<Error>& failure);

 private:
  [[noreturn]] void throw_last_error(std::string_view verb) const;

  std::unique_lock<std::recursive_mutex> lock_;
  std::string subject_;
  ErrorCode code_;
  H5E_auto2_t printer_ = nullptr;
  void* printer_data_ = nullptr;
  bool silenced_ = false;
};

/// Owns an identifier of any kind. It must end within a `Scope`. One whose close is collective, or may fail in a way
/// that matters, is released and closed by hand.
class Handle {
 public:
  Handle() = default;
  explicit Handle(hid_t id) : id_(id) {}
  Handle(Handle&& other) noexcept : id_(other.release()) {}
  Handle& operator=(Handle&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Handle() {
    if (id_ >= 0) H5Idec_ref(id_);
  }

  [[nodiscard]] hid_t operator*() const noexcept { return id_; }
  explicit operator bool() const noexcept { return id_ >= 0; }
  hid_t release() noexcept { return std::exchange(id_, H5I_INVALID_HID); }

 private:
  hid_t id_ = H5I_INVALID_HID;
};

/// A file access list that takes no locks, which many cluster file systems lack.
[[nodiscard]] Handle unlocked_access(const Scope& scope);

/// Has a file access list write the objects of HDF5 1.8: the oldest whose metadata has checksums.
void use_checksummed_metadata(const Scope& scope, hid_t access);

/// A creation list of the class `kind`, for objects that record no time and so are the same on every save.
[[nodiscard]] Handle untimed_creation(const Scope& scope, hid_t kind);

/// `file` must outlive the handle. With `member`, the HDF5 file is that part of it, and HDF5's offsets count from
/// there.
[[nodiscard]] Handle open_to_read(const Scope& scope, const File& file, std::optional<ByteRange> member = {});

/// A record of two numbers of the type `part`, with these names.
[[nodiscard]] Handle complex_type(const Scope& scope, hid_t part, const char* real, const char* imaginary);

/// The little-endian type that stores `dtype`: bool and complex as h5py has them, fp8 as uint8.
[[nodiscard]] Handle stored_type(const Scope& scope, DType dtype);

[[nodiscard]] Handle dataspace(const Scope& scope, const Shape& shape);

/// Selects elements [begin, end), in row-major order, of a dataspace of `shape`.
void select_flat_range(const Scope& scope, hid_t space, const Shape& shape, std::int64_t begin, std::int64_t end);

}  // namespace meshckpt::internal::hdf5
