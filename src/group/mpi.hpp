#pragma once

#include <mpi.h>
#include <sys/types.h>

#include <functional>
#include <mutex>
#include <span>
#include <string_view>

#include "group/group.hpp"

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

/// Throws `invalid_argument` before `MPI_Init` and after `MPI_Finalize`.
void require_running_mpi();

/// Whether threads of our own may call MPI.
[[nodiscard]] bool mpi_allows_threads();

/// MPI's end is where `MPI_Finalize` begins.
class BeforeFinalize final : public BeforeEnd {
 public:
  explicit BeforeFinalize(std::function<void()> action);
  ~BeforeFinalize() override;
  BeforeFinalize(const BeforeFinalize&) = delete;
  BeforeFinalize& operator=(const BeforeFinalize&) = delete;

 private:
  static int run(MPI_Comm comm, int key, void* self, void* extra);

  std::function<void()> action_;
  int key_ = MPI_KEYVAL_INVALID;
  pid_t process_;
};

/// Collective over `members` alone, which are ranks of `comm`.
[[nodiscard]] MPI_Comm communicator_of(std::span<const int> members, MPI_Comm comm, int tag);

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
  void count_pending(int change) noexcept { pending_ += change; }

 private:
  MPI_Comm comm_;
  int rank_ = 0;
  int size_ = 0;
  int pending_ = 0;
  BeforeFinalize free_;
};

}  // namespace meshckpt::internal
