#pragma once

#include <mpi.h>
#include <sys/types.h>

#include <functional>
#include <mutex>
#include <span>
#include <string_view>

namespace meshckpt::internal {

/// Throws `communication` unless `result` is success.
void check_mpi(int result, std::string_view call);

/// MPICH turns its locks off as soon as `MPI_Finalize` begins, which is before the saves in flight are finished. So our
/// own threads take turns at MPI, and the finalizing thread with them. Any other thread gets an empty lock.
[[nodiscard]] std::unique_lock<std::recursive_mutex> turn_at_mpi();

/// Makes a checked call, in its turn. On a thread of our own it must not be one that blocks.
template <class Function, class... Arguments>
void call_mpi(std::string_view name, Function function, Arguments... arguments) {
  const auto turn = turn_at_mpi();
  check_mpi(function(arguments...), name);
}

/// Tests them all, without waiting.
[[nodiscard]] bool have_finished(std::span<MPI_Request> requests);

/// Throws `invalid_argument` before `MPI_Init` and after `MPI_Finalize`.
void require_running_mpi();

/// Whether threads of our own may call MPI.
[[nodiscard]] bool mpi_allows_threads();

/// Runs an action once: when `MPI_Finalize` begins, while MPI still works, or else when this object ends.
/// At finalisation the newest runs first. In a forked child it never runs. The action must not throw.
class BeforeFinalize {
 public:
  explicit BeforeFinalize(std::function<void()> action);
  ~BeforeFinalize();
  BeforeFinalize(const BeforeFinalize&) = delete;
  BeforeFinalize& operator=(const BeforeFinalize&) = delete;

 private:
  static int run(MPI_Comm comm, int key, void* self, void* extra);

  std::function<void()> action_;
  int key_ = MPI_KEYVAL_INVALID;
  pid_t process_;
};

/// Owns a communicator whose calls return their errors. It may outlive `MPI_Finalize`.
class Communicator {
 public:
  /// Takes `comm` over.
  explicit Communicator(MPI_Comm comm);
  /// Collective, and blocks: call it within a `Phase`.
  [[nodiscard]] static Communicator duplicate(MPI_Comm comm);

  [[nodiscard]] MPI_Comm operator*() const noexcept { return comm_; }
  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return size_; }
  /// While a collective call is pending it is not freed: Open MPI would go on with that call in freed memory.
  void set_pending(bool pending) noexcept { is_pending_ = pending; }

 private:
  MPI_Comm comm_;
  int rank_ = 0;
  int size_ = 0;
  bool is_pending_ = false;
  BeforeFinalize free_;
};

}  // namespace meshckpt::internal
