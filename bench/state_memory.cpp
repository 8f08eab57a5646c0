#include "state_memory.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

namespace meshckpt::bench {
namespace {

constexpr std::byte poison_byte{0xff};

class HostMemory final : public StateMemory {
 public:
  explicit HostMemory(std::int64_t bytes) : bytes_(bytes, poison_byte) {}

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
    copy_.resize(std::max<std::size_t>(copy_.size(), bytes));
    load(0, std::span(copy_).first(bytes));
  }

 private:
  std::vector<std::byte> bytes_;
  std::vector<std::byte> copy_;
};

}  // namespace

std::unique_ptr<StateMemory> allocate_state(const Mesh& /*mesh*/, const Options& /*options*/, std::int64_t bytes) {
  return std::make_unique<HostMemory>(bytes);
}

}  // namespace meshckpt::bench
