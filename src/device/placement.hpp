#pragma once

#include <string_view>

#include "device/gpu.hpp"
#include "geometry/view.hpp"
#include "meshckpt/device.hpp"

namespace meshckpt::internal {

/// The device for a rank that has no tensors yet: see `Mesh::device`. `rank` stands in for the node-local rank where
/// the launcher does not give that.
[[nodiscard]] int choose_device(const DeviceOptions& options, int rank);

/// Finds the one GPU that holds a rank's device tensors, and refuses memory that is not of the kind it is said to be.
class GpuFinder {
 public:
  explicit GpuFinder(const DeviceOptions& options) : wanted_(options.device) {}

  /// For a view that is not empty. Throws `invalid_argument` about `name`, or `unsupported` where CUDA is missing.
  void add(std::string_view name, const View& view);
  /// Null if no view was in device memory.
  [[nodiscard]] const Gpu* gpu() const { return found_ < 0 ? nullptr : &Gpu::at(found_); }

 private:
  void check(const View& view);

  int wanted_;
  int found_ = -1;
  bool cuda_in_use_ = Gpu::in_use();
};

}  // namespace meshckpt::internal
