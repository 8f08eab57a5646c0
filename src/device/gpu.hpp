#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "meshckpt/device.hpp"

struct CUstream_st;
struct CUevent_st;

namespace meshckpt::internal {

/// `depth` slices of `height` rows of `width` bytes: what one CUDA copy can move.
struct Extent {
  std::int64_t width = 0;
  std::int64_t height = 1;
  std::int64_t depth = 1;
};

/// Where an `Extent` lies. Rows are `pitch` bytes apart, and slices `rows` rows.
struct Pitched {
  std::byte* data = nullptr;
  Memory memory = Memory::device;
  std::int64_t pitch = 0;
  std::int64_t rows = 0;
};

struct DeviceCopy {
  Pitched from;
  Pitched to;
  Extent extent;
};

/// The largest pitch that every CUDA device takes.
inline constexpr std::int64_t max_pitch = (std::int64_t{1} << 31) - 1;

/// What CUDA knows of an address in device or managed memory.
struct DeviceAddress {
  int device = 0;
  bool managed = false;
};

/// One CUDA device, and every call that meshckpt makes to CUDA. A failed call throws `out_of_memory` or `device`.
///
/// Any thread may call. Each call runs in the device's primary context and leaves the thread's own as it was, even if
/// it had none: setting the device back with `cudaSetDevice` would give every rank a context on device 0.
class Gpu {
 public:
  using Stream = CUstream_st*;
  using Event = CUevent_st*;
  /// Frees what it points to. A failure to do so is printed.
  template <class T>
  using Owned = std::shared_ptr<T>;

  /// These four throw `unsupported` without CUDA, a driver or a GPU. Only `at` makes a context.
  [[nodiscard]] static int count();
  /// Lives as long as the process.
  [[nodiscard]] static const Gpu& at(int index);
  /// The calling thread's device, if it has chosen one.
  [[nodiscard]] static std::optional<int> chosen();
  /// Nothing for host memory.
  [[nodiscard]] static std::optional<DeviceAddress> locate(const void* address);
  /// Whether anything in the process has initialised CUDA. It loads and initialises nothing.
  [[nodiscard]] static bool in_use() noexcept;

  /// Makes the device current while it lives, for calls to other libraries.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu) : gpu_(gpu), capture_mode_(gpu.enter()) {}
    ~Scope() { gpu_.leave(capture_mode_); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    const Gpu& gpu_;
    int capture_mode_;
  };

  Gpu() = default;
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  virtual ~Gpu() = default;

  [[nodiscard]] virtual int index() const noexcept = 0;
  /// The PCI address, which names the GPU within its node whatever `CUDA_VISIBLE_DEVICES` says.
  [[nodiscard]] virtual std::string bus_id() const = 0;

  /// Of the whole device, whichever process uses the rest.
  [[nodiscard]] virtual std::int64_t free_bytes() const = 0;

  /// Allocating, pinning and freeing may wait for all work on the device.
  [[nodiscard]] virtual Owned<std::byte> allocate(std::int64_t bytes) const = 0;
  /// Host memory that copies reach without staging, aligned to a page.
  [[nodiscard]] virtual Owned<std::byte> allocate_pinned(std::int64_t bytes) const = 0;
  /// The same for pages that are mapped already, for all devices. The result keeps `memory` alive.
  [[nodiscard]] virtual Owned<std::byte> pin(const Owned<std::byte>& memory, std::int64_t bytes) const = 0;
  /// A stream that is not ordered with the default stream.
  [[nodiscard]] virtual Owned<CUstream_st> create_stream() const = 0;
  /// An event whose waiters sleep.
  [[nodiscard]] virtual Owned<CUevent_st> create_event() const = 0;

  /// From now on, what is `Owned` is leaked and not freed.
  virtual void stop_freeing() const noexcept = 0;

  /// These only queue work. Copies to the host must not write the same bytes. `zero` takes a depth of 1.
  virtual void copy_all(std::span<const DeviceCopy> copies, Stream stream) const = 0;
  void copy(const Pitched& from, const Pitched& to, const Extent& extent, Stream stream) const {
    const DeviceCopy only{from, to, extent};
    copy_all({&only, 1}, stream);
  }
  virtual void zero(const Pitched& to, const Extent& extent, Stream stream) const = 0;
  virtual void record(Event event, Stream stream) const = 0;
  virtual void order_after(Event event, Stream stream) const = 0;

  [[nodiscard]] virtual bool is_done(Event event) const = 0;
  virtual void wait(Event event) const = 0;
  /// Unlike a wait for an event, these two may spin.
  virtual void wait(Stream stream) const = 0;
  /// Waits for all work on all streams, the caller's too.
  virtual void wait_until_idle() const = 0;

 private:
  [[nodiscard]] virtual int enter() const = 0;
  virtual void leave(int capture_mode) const noexcept = 0;
};

}  // namespace meshckpt::internal
