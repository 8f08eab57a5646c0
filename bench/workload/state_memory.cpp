#include "bench/workload/state_memory.hpp"

#include <sys/mman.h>

#include <cstring>
#include <new>
#include <optional>

#include "device/gpu.hpp"

namespace meshckpt::bench {
namespace {

constexpr std::byte poison_byte{0xff};

/// In huge pages where the system allows, like a large NumPy array and the library's own buffers. With small pages,
/// `memcpy` and O_DIRECT would be slower baselines than they need be.
class HugePages {
 public:
  explicit HugePages(std::size_t bytes) {
    void* const pages = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) throw std::bad_alloc();
    (void)::madvise(pages, bytes, MADV_HUGEPAGE);
    bytes_ = {static_cast<std::byte*>(pages), bytes};
  }
  ~HugePages() { ::munmap(bytes_.data(), bytes_.size()); }
  HugePages(const HugePages&) = delete;
  HugePages& operator=(const HugePages&) = delete;

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

class HostMemory final : public StateMemory {
 public:
  explicit HostMemory(std::int64_t bytes) : pages_(bytes), bytes_(pages_.bytes()) { poison(); }

  Buffer buffer(std::int64_t offset, std::int64_t bytes) override { return host_bytes().subspan(offset, bytes); }
  void store(std::int64_t offset, std::span<const std::byte> bytes) override {
    std::memcpy(&bytes_[offset], bytes.data(), bytes.size());
  }
  void load(std::int64_t offset, std::span<std::byte> out) override {
    std::memcpy(out.data(), &bytes_[offset], out.size());
  }
  void poison() override { std::memset(bytes_.data(), static_cast<int>(poison_byte), bytes_.size()); }

  std::span<std::byte> host_bytes() override { return bytes_; }
  void copy_out(std::int64_t bytes) override {
    if (!copy_) copy_.emplace(bytes_.size());
    load(0, copy_->bytes().first(bytes));
  }

 private:
  HugePages pages_;
  std::span<std::byte> bytes_;
  std::optional<HugePages> copy_;
};

/// Each call is done when it returns.
class DeviceMemory final : public StateMemory {
 public:
  DeviceMemory(const internal::Gpu& gpu, std::int64_t bytes)
      : gpu_(gpu), bytes_(bytes), device_(gpu.allocate(bytes)), pinned_(gpu.allocate_pinned(bytes)) {
    poison();
  }

  Buffer buffer(std::int64_t offset, std::int64_t bytes) override {
    return {device_.get() + offset, bytes, Memory::device};
  }
  void store(std::int64_t offset, std::span<const std::byte> bytes) override {
    copy({const_cast<std::byte*>(bytes.data()), Memory::host}, {device_.get() + offset}, std::ssize(bytes));
  }
  void load(std::int64_t offset, std::span<std::byte> out) override {
    copy({device_.get() + offset}, {out.data(), Memory::host}, std::ssize(out));
  }
  void poison() override {
    std::memset(pinned_.get(), static_cast<int>(poison_byte), bytes_);
    store(0, host_bytes());
  }

  std::span<std::byte> host_bytes() override { return {pinned_.get(), static_cast<std::size_t>(bytes_)}; }
  void copy_out(std::int64_t bytes) override { load(0, host_bytes().first(bytes)); }

 private:
  void copy(const internal::Pitched& from, const internal::Pitched& to, std::int64_t bytes) const {
    const internal::Gpu::Stream default_stream = nullptr;
    gpu_.copy(from, to, {bytes}, default_stream);
    gpu_.wait(default_stream);
  }

  const internal::Gpu& gpu_;
  std::int64_t bytes_;
  internal::Gpu::Owned<std::byte> device_;
  internal::Gpu::Owned<std::byte> pinned_;
};

}  // namespace

std::unique_ptr<StateMemory> allocate_state(const Mesh& mesh, const Options& options, std::int64_t bytes) {
  if (options.device == "cuda") return std::make_unique<DeviceMemory>(internal::Gpu::at(mesh.device()), bytes);
  return std::make_unique<HostMemory>(bytes);
}

}  // namespace meshckpt::bench
