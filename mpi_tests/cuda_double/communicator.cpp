#include "cuda_double/communicator.hpp"

#include <fcntl.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <utility>

namespace cuda_double {

// These two lie in shared memory, which starts as zeros.
struct Member {
  sem_t doorbell;
  std::size_t gpu;
  std::atomic<bool> present;
  std::atomic<bool> has_left;
};

/// From one rank to another. The arrays are indexed by `is_send`.
struct Pipe {
  std::array<std::atomic<bool>, 2> connected;
  std::array<std::atomic<std::int64_t>, 2> reached;
  std::atomic<bool> full;
  std::int64_t message_bytes;
  std::array<std::byte, 1 << 18> slot;
};

namespace {

std::size_t shared_bytes(std::size_t size) {
  return size * sizeof(Member) + size * size * sizeof(Pipe);
}

/// As over NVLink.
std::int64_t bytes_per_peer([[maybe_unused]] const ncclConfig_t& config) {
  std::int64_t channels = 32;
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 17, 0)
  if (config.maxCTAs > 0) channels = std::min<std::int64_t>(channels, config.maxCTAs);
#endif
  return channels * (12 << 20);
}

std::size_t gpu_identity(int physical_device) {
  const char* host = std::getenv("NCCL_HOSTID");  // NOLINT(concurrency-mt-unsafe): tests set it between calls
  return std::hash<std::string>()(std::to_string(physical_device) + "@" + (host != nullptr ? host : ""));
}

}  // namespace

Communicator::Communicator(const std::string& id, int ranks, int own_rank, const ncclConfig_t& config)
    : size(ranks), rank(own_rank), name_(id), blocking_(config.blocking != 0), bytes_per_peer_(bytes_per_peer(config)) {
  const int file = shm_open(id.c_str(), O_RDWR | O_CREAT, 0600);
  machine_.require(file >= 0 && ftruncate(file, static_cast<off_t>(shared_bytes(size))) == 0, "a bad unique id");
  shared_ = static_cast<std::byte*>(mmap(nullptr, shared_bytes(size), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  close(file);
  machine_.require(!member(rank).present, "two processes with one rank");
  sem_init(&member(rank).doorbell, 1, 0);
  member(rank).gpu = gpu_identity(machine_.visible[device]);
  member(rank).present = !is_lost_;
  server_ = std::thread([this] { serve(); });
}

Communicator::~Communicator() {
  machine_.used.nccl_bytes -= bytes_per_peer_ * std::ssize(peers_);
  shm_unlink(name_.c_str());
  munmap(shared_, shared_bytes(size));
}

Member& Communicator::member(int index) const {
  return reinterpret_cast<Member*>(shared_)[index];
}

Pipe& Communicator::pipe(const Transfer& transfer) const {
  auto* pipes = reinterpret_cast<Pipe*>(shared_ + size * sizeof(Member));
  return pipes[transfer.is_send ? rank * size + transfer.peer : transfer.peer * size + rank];
}

ncclResult_t Communicator::poll() {
  if (error_ == ncclSuccess && !is_ready() && std::exchange(polled_, true)) {
    if (joined_) {
      finish_launch();
    } else {
      finish_joining();
    }
  }
  return error_ != ncclSuccess || is_ready() ? error_ : ncclInProgress;
}

ncclResult_t Communicator::result_of_call() {
  if (!blocking_) return ncclInProgress;
  while (poll() == ncclInProgress) machine_.progress.wait_for(machine_.mutex, std::chrono::microseconds(200));
  return error_;
}

void Communicator::finish_joining() {
  std::set<std::size_t> gpus;
  for (int other = 0; other < size; ++other) {
    if (!member(other).present) return;
    gpus.insert(member(other).gpu);
  }
  shm_unlink(name_.c_str());
  joined_ = true;
  if (std::cmp_equal(gpus.size(), size)) return;
  machine_.note_violation("two ranks of a communicator on one GPU");
  error_ = ncclInvalidUsage;
}

void Communicator::launch(std::vector<Transfer> transfers, std::shared_ptr<Stream> stream) {
  if (error_ != ncclSuccess) throw Refusal{Refusal::Kind::injected};
  for (const Transfer& transfer : transfers) connect(transfer.peer);
  for (Transfer& transfer : transfers) {
    transfer.number = ++launched_[{transfer.is_send, transfer.peer}];
    pipe(transfer).connected[transfer.is_send ? 1 : 0] = true;
  }
  machine_.used.nccl_peers = std::max(machine_.used.nccl_peers, static_cast<int>(peers_.size()));
  launching_ = {std::move(transfers), std::move(stream), {}, {}};
  polled_ = false;
}

void Communicator::connect(int peer) {
  if (peers_.contains(peer)) return;
  if (machine_.fault_for("connect")) throw Refusal{Refusal::Kind::injected};
  if (bytes_per_peer_ > machine_.free_device_bytes()) throw Refusal{Refusal::Kind::out_of_memory};
  machine_.used.nccl_bytes += bytes_per_peer_;
  peers_.insert(peer);
}

void Communicator::finish_launch() {
  for (const Transfer& transfer : launching_->transfers) {
    if (!pipe(transfer).connected[transfer.is_send ? 0 : 1]) return;
  }
  const auto group = groups_.insert(groups_.end(), *std::exchange(launching_, std::nullopt));
  const auto run_and_forget = [this, group] {
    if (!run(*group)) return false;
    groups_.erase(group);
    return true;
  };
  group->end = machine_.enqueue(group->stream, {{}, run_and_forget});
  sem_post(&member(rank).doorbell);
}

bool Communicator::is_awaited(const Group& group) const {
  return std::ranges::any_of(group.transfers, [&](const Transfer& transfer) {
    return pipe(transfer).reached[transfer.is_send ? 0 : 1] >= transfer.number;
  });
}

bool Communicator::run(Group& group) {
  const auto now = std::chrono::steady_clock::now();
  if (aborted_) return true;
  if (!group.started) {
    group.started = now;
    const std::optional<Fault> fault = machine_.fault_for("transfer");
    group.stuck = fault.has_value();
    if (fault && fault != Fault::hang) error_ = ncclRemoteError;
  }
  if (group.stuck || error_ != ncclSuccess) return false;
  for (Transfer& transfer : group.transfers) move(transfer);
  if (std::ranges::all_of(group.transfers, &Transfer::done)) return true;
  if (now - *group.started > machine_.patience) {
    machine_.note_violation("a send or a receive without a match");
    error_ = ncclInvalidUsage;
  }
  return false;
}

void Communicator::move(Transfer& transfer) {
  std::int64_t& finished = finished_[{transfer.is_send, transfer.peer}];
  if (transfer.number != finished + 1) return;
  Pipe& link = pipe(transfer);
  sem_t& doorbell = member(transfer.peer).doorbell;
  if (link.reached[transfer.is_send ? 1 : 0].exchange(transfer.number) != transfer.number) sem_post(&doorbell);
  if (link.reached[transfer.is_send ? 0 : 1] < transfer.number || link.full == transfer.is_send) return;

  const std::int64_t bytes = std::min<std::int64_t>(transfer.bytes - transfer.moved, sizeof link.slot);
  if (transfer.is_send) {
    link.message_bytes = transfer.bytes;
    std::memcpy(link.slot.data(), transfer.data + transfer.moved, bytes);
    machine_.used.nccl_sent_bytes += bytes;
  } else if (link.message_bytes == transfer.bytes) {
    std::memcpy(transfer.data + transfer.moved, link.slot.data(), bytes);
  } else {
    machine_.note_violation("a send and its receive differ in size");
    error_ = ncclInvalidUsage;
    return;
  }
  link.full = transfer.is_send;
  sem_post(&doorbell);
  transfer.moved += bytes;
  transfer.done = transfer.moved == transfer.bytes;
  if (transfer.done) ++finished;
}

void Communicator::serve() {
  while (true) {
    timespec until = {};
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += 20'000'000;
    until.tv_sec += until.tv_nsec / 1'000'000'000;
    until.tv_nsec %= 1'000'000'000;
    sem_timedwait(&member(rank).doorbell, &until);

    const std::scoped_lock lock(machine_.mutex);
    if (aborted_) return;
    if (launching_ && is_awaited(*launching_)) finish_launch();
    for (const Group& group : groups_) {
      if (is_awaited(group)) Machine::want(group.end);
    }
    machine_.advance();
  }
}

void Communicator::abort() {
  aborted_ = true;
  launching_.reset();
  if (!groups_.empty()) machine_.wait(Point(groups_.back().end));
  sem_post(&member(rank).doorbell);
  const std::chrono::milliseconds patience = machine_.patience;
  machine_.mutex.unlock();
  server_.join();
  member(rank).has_left = true;
  const bool all_left = others_leave_within(patience);
  machine_.mutex.lock();
  if (!all_left) machine_.note_violation("a communicator ended on some of its ranks only");
}

bool Communicator::others_leave_within(std::chrono::milliseconds patience) const {
  const auto limit = std::chrono::steady_clock::now() + patience;
  for (int other = 0; other < size; ++other) {
    while (member(other).present && !member(other).has_left) {
      if (std::chrono::steady_clock::now() > limit) return false;
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  }
  return true;
}

}  // namespace cuda_double
