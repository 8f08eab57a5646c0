#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace meshckpt {

/// Where bytes live.
enum class Memory { host, device };

/// Elements in CUDA device memory.
template <class T>
struct DeviceSpan {
  T* data = nullptr;
  std::size_t size = 0;
};

/// Marks `size` elements at `data` as device memory.
template <class T>
[[nodiscard]] DeviceSpan<T> on_device(T* data, std::size_t size) {
  return {data, size};
}

/// What carries device tensors between ranks.
enum class DeviceTransport {
  automatic,  ///< NCCL where it can serve and is worth its memory, else host memory and MPI.
  nccl,       ///< NCCL for any size, and fail where it is missing, cannot start, or a limit rules it out.
  mpi,        ///< Host memory and MPI. No NCCL call is made and no device memory is taken.
};

/// How a rank uses its GPU. Nothing here takes effect until a state holds a device tensor.
struct DeviceOptions {
  /// The CUDA device that must hold this rank's device tensors, or -1 for any. See `Mesh::device`.
  int device = -1;
  DeviceTransport transport = DeviceTransport::automatic;
  /// The most device memory that this rank takes for packing, beside what NCCL takes for itself.
  std::int64_t scratch_bytes = std::int64_t{256} << 20;
  /// The most ranks that this rank connects to with NCCL, since each costs device memory.
  int max_nccl_peers = 16;
  /// An `ncclComm_t` to use in place of one of meshckpt's own: every rank gives its handle of one communicator, in
  /// which the ranks may have any order. It must outlive the mesh's last save or restore, and is never destroyed or
  /// aborted here: after an error with the code `communication`, abort it.
  void* nccl_comm = nullptr;
  /// With the transport `automatic`, a call in which no rank exchanges this many bytes is left to MPI.
  std::int64_t min_nccl_bytes = std::int64_t{64} << 20;
};

/// The CUDA version that this build was compiled against, such as "13.0"; empty in a build without CUDA.
[[nodiscard]] std::string cuda_version();
/// The NCCL version that this build was compiled against, such as "2.28.9"; empty in a build without NCCL.
[[nodiscard]] std::string nccl_version();
/// How many GPUs this process sees: 0 without CUDA, a driver or a GPU. It initialises CUDA but makes no context.
[[nodiscard]] int device_count() noexcept;

}  // namespace meshckpt
