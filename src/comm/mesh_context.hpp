#pragma once

#include <map>
#include <memory>
#include <optional>
#include <typeindex>
#include <vector>

#include "base/logger.hpp"
#include "comm/channel.hpp"
#include "geometry/mesh_shape.hpp"
#include "meshckpt/mesh.hpp"

namespace meshckpt::internal {

/// What the copies of one `Mesh` share. For the caller's thread, but for the const functions and `watchdog`.
class MeshContext {
 public:
  /// Collective.
  MeshContext(MPI_Comm comm, const std::vector<Axis>& axes, MeshOptions options);

  [[nodiscard]] static MeshContext& of(const Mesh& mesh) { return *mesh.context_; }

  [[nodiscard]] int rank() const noexcept { return channel_->rank(); }
  [[nodiscard]] const MeshShape& shape() const noexcept { return *shape_; }
  [[nodiscard]] const MeshOptions& options() const noexcept { return options_; }
  [[nodiscard]] const Logger& log() const noexcept { return log_; }
  [[nodiscard]] Watchdog& watchdog() noexcept { return *watchdog_; }

  /// The channel of the caller's thread. Throws if MPI has been finalised.
  [[nodiscard]] Channel& channel();
  /// Collective. A channel whose calls need no order with those of any other.
  [[nodiscard]] std::unique_ptr<Channel> new_channel();

  /// Collective the first time. For every rank, the lowest rank on its node.
  [[nodiscard]] const std::vector<int>& nodes();

  /// From now on the ranks may let go of this mesh at different times, so its end must wait for none of them.
  void expect_uneven_end() noexcept { ends_unevenly_ = true; }
  [[nodiscard]] bool ends_unevenly() const noexcept { return ends_unevenly_; }

  /// The one object of type `T` that a later layer keeps with this mesh; null until that layer sets it.
  template <class T>
  [[nodiscard]] std::shared_ptr<T>& cache() {
    std::shared_ptr<void>& slot = caches_[typeid(T)];
    if (!slot) slot = std::make_shared<std::shared_ptr<T>>();
    return *static_cast<std::shared_ptr<T>*>(slot.get());
  }

 private:
  MeshOptions options_;
  Logger log_;
  std::shared_ptr<Watchdog> watchdog_;
  std::unique_ptr<Channel> channel_;
  std::optional<MeshShape> shape_;
  std::vector<int> nodes_;
  bool ends_unevenly_ = false;
  std::map<std::type_index, std::shared_ptr<void>> caches_;
};

}  // namespace meshckpt::internal
