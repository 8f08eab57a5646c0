#pragma once

#include <mpi.h>

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "meshckpt/box.hpp"
#include "meshckpt/device.hpp"
#include "meshckpt/layout.hpp"
#include "meshckpt/log.hpp"
#include "meshckpt/report.hpp"

namespace meshckpt {

namespace internal {
class MeshContext;
}

/// The exit status of a process that missed its deadline.
inline constexpr int deadline_exit_status = 124;

struct MeshOptions {
  /// How long a call may go without progress on any rank. Past it, the process prints the phase and exits with
  /// `deadline_exit_status`. A rank's time in the caller's own code does not count on that rank.
  std::chrono::duration<double> deadline = std::chrono::minutes(30);
  LogCallback log = {};
  DeviceOptions device = {};
  /// If set, it gets the messages in place of `log`.
  LogRecordCallback log_records = {};
};

/// The ranks of a communicator, arranged row-major along named axes.
///
/// A cheap handle: copies share one mesh. It works on duplicates of the communicator, at any MPI thread level, and may
/// outlive `MPI_Finalize`. Collective calls on one mesh must come in the same order on all ranks, one at a time.
class Mesh {
 public:
  /// Collective over `comm`. Throws on every rank if the sizes do not fit it or the ranks give different axes.
  /// It reads the `MESHCKPT_` variables of rank 0's environment, for all calls on this mesh, and throws if one is bad.
  Mesh(MPI_Comm comm, const std::vector<Axis>& axes, MeshOptions options = {});

  [[nodiscard]] int rank() const noexcept;
  [[nodiscard]] int size() const noexcept;
  /// The axes, with -1 resolved.
  [[nodiscard]] const std::vector<Axis>& axes() const noexcept;
  [[nodiscard]] int axis_size(std::string_view axis) const;

  /// This rank's position along one axis.
  [[nodiscard]] int coordinate(std::string_view axis) const;
  /// The position of this rank, or of another, along every axis.
  [[nodiscard]] std::vector<int> coordinates() const;
  [[nodiscard]] std::vector<int> coordinates(int rank) const;

  /// The part of a tensor that this rank, or another, holds under `layout`.
  [[nodiscard]] Box local_box(const Shape& shape, const Layout& layout) const;
  [[nodiscard]] Box local_box(const Shape& shape, const Layout& layout, int rank) const;

  /// The sets of ranks that each hold one whole copy of a tensor under `layout`, in ascending order.
  [[nodiscard]] std::vector<std::vector<int>> replica_groups(const Layout& layout) const;

  /// Local. The CUDA device for this rank's tensors: the one that the options name or lend a communicator on, else the
  /// one that this thread has made current, else the node-local rank modulo the number of visible devices.
  /// It changes nothing: pass it to `cudaSetDevice`. Throws `unsupported` without CUDA or a GPU.
  [[nodiscard]] int device() const;

  /// Local. The "deadline" and the "log" level that are in force.
  [[nodiscard]] const std::map<std::string, Setting>& settings() const noexcept;

  /// Collective. Waits for all ranks, under the deadline. Throws on every rank if they give different names.
  void barrier(std::string_view name) const;

  /// Collective. Runs `work` as the caller's own code, then waits for all ranks. If it throws on any rank,
  /// all throw the same `Error`, with `action` as its action. For steps that may fail on some ranks only, such as
  /// building a state.
  void together(std::string_view action, const std::function<void()>& work) const;

 private:
  friend class internal::MeshContext;
  explicit Mesh(std::shared_ptr<internal::MeshContext> context);

  std::shared_ptr<internal::MeshContext> context_;
};

}  // namespace meshckpt
