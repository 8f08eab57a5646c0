#include "device/placement.hpp"

#include <string>

#include "base/errors.hpp"
#include "base/launcher.hpp"
#include "comm/mesh_context.hpp"
#include "device/nccl.hpp"

namespace meshckpt::internal {

int choose_device(const DeviceOptions& options, int rank) {
  const int count = Gpu::count();
  if (options.device >= count) {
    fail(ErrorCode::invalid_argument, "the mesh's options name CUDA device {}, but this process sees {}",
         options.device, count);
  }
  if (options.device >= 0) return options.device;
  if (options.nccl_comm != nullptr) return Nccl::borrow(options.nccl_comm)->gpu().index();
  if (const std::optional<int> chosen = Gpu::chosen()) return *chosen;
  // The launcher counts all ranks of the node, as a mesh over part of the job could not.
  return rank_on_node().value_or(rank) % count;
}

void GpuFinder::add(std::string_view name, const View& view) {
  try {
    check(view);
  } catch (const Error& error) {
    const std::string_view lead = error.code() == ErrorCode::unsupported ? "it is in device memory, but " : "";
    fail_on(std::string(name), error.code(), "{}{}", lead, error.cause());
  }
}

void GpuFinder::check(const View& view) {
  std::optional<DeviceAddress> address;
  if (view.memory == Memory::host) {
    // A GPU that has failed must not keep host tensors from being saved.
    if (cuda_in_use_) FirstFailure().attempt([&] { address = Gpu::locate(view.data); });
    if (!address || address->managed) return;
    fail(ErrorCode::invalid_argument, "its memory is on CUDA device {}, but is given as host memory  (use on_device)",
         address->device);
  }
  address = Gpu::locate(view.data);
  if (!address) fail(ErrorCode::invalid_argument, "its memory is given as device memory, but is on no CUDA device");
  if (wanted_ >= 0 && address->device != wanted_) {
    fail(ErrorCode::invalid_argument, "it is on CUDA device {}, but the mesh's options name device {}", address->device,
         wanted_);
  }
  found_.insert(address->device);
}

std::vector<const Gpu*> GpuFinder::gpus() const {
  std::vector<const Gpu*> gpus;
  gpus.reserve(found_.size());
  for (const int device : found_) gpus.push_back(&Gpu::at(device));
  return gpus;
}

}  // namespace meshckpt::internal

int meshckpt::Mesh::device() const {
  return internal::doing("choose a device",
                         [this] { return internal::choose_device(context_->options().device, rank()); });
}
