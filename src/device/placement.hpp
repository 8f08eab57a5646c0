#pragma once

#include <set>
#include <string_view>
#include <vector>

#include "device/gpu.hpp"
#include "geometry/view.hpp"
#include "meshckpt/device.hpp"

namespace meshckpt::internal {

/// The device for a rank that has no tensors yet: see `Mesh::device`. `rank` stands in for the node-local rank where
/// the launcher does not give that.
[[nodiscard]] int choose_device(const DeviceOptions& options, int rank);

/// Finds the GPUs that hold a rank's device tensors, and refuses memory that is not of the kind it is said to be.
class GpuFinder {
 public:
  explicit GpuFinder(const DeviceOptions& options) : wanted_(options.device) {}

  /// For a view that is not empty. Throws `invalid_argument` about `name`, or `unsupported` where CUDA is missing.
  void add(std::string_view name, const View& view);
  /// None if no view was in device memory.
  [[nodiscard]] std::vector<const Gpu*> gpus() const;

 private:
  void check(const View& view);

  int wanted_;
  std::set<int> found_;
  bool cuda_in_use_ = Gpu::in_use();
};

}  // namespace meshckpt::internal
