#pragma once

#include "comm/mesh_context.hpp"
#include "geometry/view.hpp"

namespace meshckpt::internal {

/// Copies between views wherever they live, for one thread and one operation. Work on device memory is ordered after
/// the caller's stream, and may still run when a call returns.
class Copier {
 public:
  /// `stream` is the caller's `cudaStream_t`.
  Copier(MeshContext& mesh, void* stream);

  /// Casts if the dtypes differ.
  void copy(const View& from, const View& to);
  void zero(const View& view);
  /// Waits for all work so far.
  void finish();
};

}  // namespace meshckpt::internal
