#include "group/mpi.hpp"

#include <unistd.h>

#include <array>
#include <set>
#include <utility>

#include "base/errors.hpp"
#include "base/thread.hpp"

namespace meshckpt::internal {
namespace {

/// Whether this thread has called `MPI_Finalize`.
thread_local bool finalizing = false;

/// The keys of hooks that another hook has destroyed. Never destroyed itself, since `MPI_Finalize` may run at exit.
std::set<int>& ended_while_finalizing() {
  static auto& keys = *new std::set<int>();
  return keys;
}

}  // namespace

void check_mpi(int result, std::string_view call) {
  if (result == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(result, text.data(), &length);
  fail(ErrorCode::communication, "{} failed: {}", call, std::string_view(text.data(), length));
}

std::unique_lock<std::recursive_mutex> turn_at_mpi() {
  static auto& turn = *new std::recursive_mutex();
  return finalizing || on_own_thread() ? std::unique_lock(turn) : std::unique_lock<std::recursive_mutex>();
}

void require_running_mpi() {
  int started = 0;
  int ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  if (started == 0) fail(ErrorCode::invalid_argument, "MPI is not running: call MPI_Init first");
  if (ended != 0) fail(ErrorCode::invalid_argument, "MPI is not running: MPI_Finalize has been called");
}

bool mpi_allows_threads() {
  int level = MPI_THREAD_SINGLE;
  call_mpi("MPI_Query_thread", MPI_Query_thread, &level);
  return level == MPI_THREAD_MULTIPLE;
}

BeforeFinalize::BeforeFinalize(std::function<void()> action) : action_(std::move(action)), process_(::getpid()) {
  call_mpi("MPI_Comm_create_keyval", MPI_Comm_create_keyval, MPI_COMM_NULL_COPY_FN, run, &key_, nullptr);
  call_mpi("MPI_Comm_set_attr", MPI_Comm_set_attr, MPI_COMM_SELF, key_, this);
}

BeforeFinalize::~BeforeFinalize() {
  if (!action_ || ::getpid() != process_) return;
  // Outside MPI's own callback, where it may hold a lock that the action's other threads need.
  std::exchange(action_, nullptr)();
  // Open MPI skips all remaining callbacks if one of them deletes another's attribute.
  if (finalizing) {
    ended_while_finalizing().insert(key_);
    return;
  }
  MPI_Comm_delete_attr(MPI_COMM_SELF, key_);
  MPI_Comm_free_keyval(&key_);
}

int BeforeFinalize::run(MPI_Comm /*comm*/, int key, void* self, void* /*extra*/) {
  if (finalizing && ended_while_finalizing().contains(key)) return MPI_SUCCESS;
  if (const auto action = std::exchange(static_cast<BeforeFinalize*>(self)->action_, nullptr)) {
    finalizing = true;
    action();
  }
  return MPI_SUCCESS;
}

MPI_Comm communicator_of(std::span<const int> members, MPI_Comm comm, int tag) {
  MPI_Group all = MPI_GROUP_NULL;
  MPI_Group some = MPI_GROUP_NULL;
  MPI_Comm made = MPI_COMM_NULL;
  call_mpi("MPI_Comm_group", MPI_Comm_group, comm, &all);
  call_mpi("MPI_Group_incl", MPI_Group_incl, all, static_cast<int>(members.size()), members.data(), &some);
  const int result = MPI_Comm_create_group(comm, some, tag, &made);
  MPI_Group_free(&some);
  MPI_Group_free(&all);
  check_mpi(result, "MPI_Comm_create_group");
  return made;
}

Communicator::Communicator(MPI_Comm comm)
    : comm_(comm), free_([this] {
        const auto turn = turn_at_mpi();
        if (pending_ == 0) MPI_Comm_free(&comm_);
      }) {
  call_mpi("MPI_Comm_set_errhandler", MPI_Comm_set_errhandler, comm_, MPI_ERRORS_RETURN);
  call_mpi("MPI_Comm_rank", MPI_Comm_rank, comm_, &rank_);
  call_mpi("MPI_Comm_size", MPI_Comm_size, comm_, &size_);
}

Communicator Communicator::duplicate(MPI_Comm comm) {
  MPI_Comm copy = MPI_COMM_NULL;
  call_mpi("MPI_Comm_dup", MPI_Comm_dup, comm, &copy);
  return Communicator(copy);
}

}  // namespace meshckpt::internal
