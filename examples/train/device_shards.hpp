#pragma once

#include <memory>
#include <vector>

#include <meshckpt/meshckpt.hpp>

namespace train {

/// Keeps shards in GPU memory between steps, which is where checkpoints then save from and restore to. The arithmetic
/// of this example stays on the host, so a step fetches the shards and puts them back.
class DeviceShards {
 public:
  /// On the GPU that `mesh` gives this rank.
  explicit DeviceShards(const meshckpt::Mesh& mesh);
  ~DeviceShards();
  DeviceShards(const DeviceShards&) = delete;
  DeviceShards& operator=(const DeviceShards&) = delete;

  /// Gives `shard`, which must outlive this, a place on the GPU.
  [[nodiscard]] meshckpt::DeviceSpan<float> add(std::vector<float>& shard);
  void fetch();
  /// Only queues the copies on `stream`, as a real step queues its kernels.
  void put_back();

  /// A `cudaStream_t`.
  [[nodiscard]] void* stream() const;

 private:
  struct Resources;
  std::unique_ptr<Resources> resources_;
};

}  // namespace train
