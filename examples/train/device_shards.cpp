// A job of your own calls cudaSetDevice(mesh.device()), cudaMalloc and cudaMemcpyAsync. This file borrows meshckpt's
// internal wrappers of those, so that the one program also starts on nodes that have no CUDA libraries.

#include "device_shards.hpp"

#include "device/gpu.hpp"

namespace train {

using meshckpt::Memory;
using meshckpt::internal::Gpu;

struct DeviceShards::Resources {
  struct Shard {
    std::byte* host;
    Gpu::Owned<std::byte> device;
    std::int64_t bytes;
  };

  void put(const Shard& shard) const {
    gpu.copy({shard.host, Memory::host}, {shard.device.get()}, {shard.bytes}, stream.get());
  }

  const Gpu& gpu;
  Gpu::Owned<CUstream_st> stream = gpu.create_stream();
  std::vector<Shard> shards = {};
};

DeviceShards::DeviceShards(const meshckpt::Mesh& mesh)
    : resources_(std::make_unique<Resources>(Resources{Gpu::at(mesh.device())})) {}

DeviceShards::~DeviceShards() = default;

meshckpt::DeviceSpan<float> DeviceShards::add(std::vector<float>& shard) {
  if (shard.empty()) return {};
  const auto bytes = static_cast<std::int64_t>(shard.size() * sizeof(float));
  resources_->shards.push_back({reinterpret_cast<std::byte*>(shard.data()), resources_->gpu.allocate(bytes), bytes});
  resources_->put(resources_->shards.back());
  return meshckpt::on_device(reinterpret_cast<float*>(resources_->shards.back().device.get()), shard.size());
}

void DeviceShards::fetch() {
  const auto& [gpu, stream, shards] = *resources_;
  for (const auto& [host, device, bytes] : shards)
    gpu.copy({device.get()}, {host, Memory::host}, {bytes}, stream.get());
  gpu.wait(stream.get());
}

void DeviceShards::put_back() {
  for (const Resources::Shard& shard : resources_->shards) resources_->put(shard);
}

void* DeviceShards::stream() const {
  return resources_->stream.get();
}

}  // namespace train
