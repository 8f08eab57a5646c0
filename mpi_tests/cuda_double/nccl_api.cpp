// The double's side of NCCL. The parameters keep the names that NVIDIA's header gives them.

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "cuda_double/communicator.hpp"

namespace cuda_double {
namespace {

/// What a thread has queued since `ncclGroupStart`.
struct OpenGroup {
  int depth = 0;
  bool failed = false;
  Communicator* communicator = nullptr;
  std::shared_ptr<Stream> stream;
  std::vector<Transfer> transfers;
};

thread_local OpenGroup open_group;
thread_local bool last_was_out_of_memory = false;

std::map<ncclComm_t, std::unique_ptr<Communicator>>& communicators() {
  static auto* const all = new std::map<ncclComm_t, std::unique_ptr<Communicator>>;
  return *all;
}

ncclResult_t nccl_call(const char* name, const std::function<ncclResult_t(Machine&)>& body) {
  Machine& machine = Machine::get();
  const std::scoped_lock lock(machine.mutex);
  try {
    for (const auto& [handle, communicator] : communicators()) {
      machine.require(communicator->thread == std::this_thread::get_id(), "an NCCL call from a second thread");
    }
    if (machine.fault_for(name)) throw Refusal{Refusal::Kind::injected};
    return body(machine);
  } catch (const Refusal& refusal) {
    open_group.failed = open_group.depth > 0;
    last_was_out_of_memory = refusal.kind == Refusal::Kind::out_of_memory;
    if (last_was_out_of_memory) return ncclUnhandledCudaError;
    return refusal.kind == Refusal::Kind::misuse ? ncclInvalidUsage : ncclSystemError;
  }
}

Communicator& communicator_of(Machine& machine, ncclComm_t handle) {
  machine.require(communicators().contains(handle), "an unknown communicator");
  return *communicators()[handle];
}

Communicator& ready_communicator(Machine& machine, ncclComm_t handle) {
  Communicator& communicator = communicator_of(machine, handle);
  machine.require(communicator.is_ready(), "a communicator used while its last call is in progress");
  return communicator;
}

ncclResult_t join(Machine& machine, ncclComm_t* handle, int size, const ncclUniqueId& id, int rank,
                  const ncclConfig_t& config) {
  machine.require(rank >= 0 && rank < size, "a rank outside its communicator");
  auto communicator = std::make_unique<Communicator>(std::data(id.internal), size, rank, config);
  *handle = reinterpret_cast<ncclComm_t>(communicator.get());
  ++machine.used.communicators;
  ++machine.used.communicators_made;
  return (communicators()[*handle] = std::move(communicator))->result_of_call();
}

ncclResult_t leave(Machine& machine, ncclComm_t handle) {
  communicator_of(machine, handle).abort();
  communicators().erase(handle);
  --machine.used.communicators;
  return ncclSuccess;
}

ncclResult_t add_transfer(Machine& machine, Transfer transfer, ncclDataType_t type, ncclComm_t handle,
                          cudaStream_t stream) {
  Communicator& communicator = ready_communicator(machine, handle);
  machine.require(open_group.depth > 0, "a send or a receive outside a group");
  machine.require(type == ncclUint8 || type == ncclInt8, "a type other than bytes, which the double lacks");
  machine.require(transfer.peer >= 0 && transfer.peer < communicator.size, "a peer outside the communicator");
  machine.require(communicator.device == machine.current_device(), "a communicator of another device");
  transfer.data = machine.resolve(transfer.data, transfer.bytes, true);
  if (open_group.transfers.empty()) {
    open_group.communicator = &communicator;
    open_group.stream = machine.stream(stream);
  }
  machine.require(open_group.communicator == &communicator && open_group.stream == machine.stream(stream),
                  "a group over several communicators or streams");
  open_group.transfers.push_back(transfer);
  return ncclSuccess;
}

}  // namespace
}  // namespace cuda_double

using namespace cuda_double;  // NOLINT(google-build-using-namespace): the functions below must be global

const char* ncclGetErrorString(ncclResult_t result) {
  if (result == ncclUnhandledCudaError) return "unhandled cuda error";
  return result == ncclInvalidUsage ? "invalid usage" : "an injected failure";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) {
  return last_was_out_of_memory ? "Cuda failure 'out of memory'" : "";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  return nccl_call(__func__, [&](Machine&) {
    const std::string name = "/cuda-double-" + std::to_string(getpid()) + "-" +
                             std::to_string(std::chrono::steady_clock::now().time_since_epoch().count());
    *uniqueId = {};
    std::ranges::copy(name, std::data(uniqueId->internal));
    return ncclSuccess;
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank) {
  const ncclConfig_t defaults = NCCL_CONFIG_INITIALIZER;
  return nccl_call(__func__, [&](Machine& machine) { return join(machine, comm, nranks, commId, rank, defaults); });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank, ncclConfig_t* config) {
  return nccl_call(__func__, [&](Machine& machine) {
    const ncclConfig_t defaults = NCCL_CONFIG_INITIALIZER;
    machine.require(config->magic == defaults.magic, "a config without its initialiser");
    return join(machine, comm, nranks, commId, rank, *config);
  });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  return nccl_call(__func__, [&](Machine& machine) { return leave(machine, comm); });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return nccl_call(__func__, [&](Machine& machine) {
    if (!communicator_of(machine, comm).is_idle()) machine.note_violation("a communicator destroyed with work left");
    return leave(machine, comm);
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  return nccl_call(__func__, [&](Machine& machine) {
    *asyncError = communicator_of(machine, comm).poll();
    return ncclSuccess;
  });
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* count) {
  return nccl_call(__func__, [&](Machine& machine) {
    *count = ready_communicator(machine, comm).size;
    return ncclSuccess;
  });
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  return nccl_call(__func__, [&](Machine& machine) {
    *rank = ready_communicator(machine, comm).rank;
    return ncclSuccess;
  });
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device) {
  return nccl_call(__func__, [&](Machine& machine) {
    *device = ready_communicator(machine, comm).device;
    return ncclSuccess;
  });
}

ncclResult_t ncclGroupStart() {
  return nccl_call(__func__, [&](Machine& machine) {
    machine.require(open_group.depth == 0, "a group inside a group that was left open");
    open_group.depth = 1;
    return ncclSuccess;
  });
}

ncclResult_t ncclGroupEnd() {
  OpenGroup group = std::exchange(open_group, {});
  return nccl_call(__func__, [&](Machine& machine) {
    machine.require(group.depth == 1, "the end of a group that was not started");
    if (group.failed) return ncclInvalidUsage;
    if (group.transfers.empty()) return ncclSuccess;
    for (const auto& [handle, other] : communicators()) {
      machine.require(other.get() == group.communicator || other->is_idle(),
                      "a group launched while another communicator has work in flight");
    }
    group.communicator->launch(std::move(group.transfers), group.stream);
    return group.communicator->result_of_call();
  });
}

ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  auto* data = static_cast<std::byte*>(const_cast<void*>(sendbuff));
  return nccl_call(__func__, [&](Machine& machine) {
    return add_transfer(machine, {true, peer, data, static_cast<std::int64_t>(count)}, datatype, comm, stream);
  });
}

ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  auto* data = static_cast<std::byte*>(recvbuff);
  return nccl_call(__func__, [&](Machine& machine) {
    return add_transfer(machine, {false, peer, data, static_cast<std::int64_t>(count)}, datatype, comm, stream);
  });
}
