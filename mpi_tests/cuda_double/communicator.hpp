#pragma once

#include <nccl.h>

#include <list>
#include <thread>

#include "cuda_double/machine.hpp"

namespace cuda_double {

struct Member;
struct Pipe;

/// One send or receive.
struct Transfer {
  bool is_send = false;
  int peer = 0;
  std::byte* data = nullptr;
  std::int64_t bytes = 0;
  /// Its place among those to, or from, this peer, counted from 1.
  std::int64_t number = 0;
  std::int64_t moved = 0;
  bool done = false;
};

/// One rank of an NCCL communicator, whose ranks are processes of one machine and meet in shared memory. A thread
/// stands for the GPU's own progress: it runs a group as soon as a peer waits for it. Hold the machine's mutex.
class Communicator {
 public:
  Communicator(const std::string& id, int ranks, int own_rank, const ncclConfig_t& config);
  ~Communicator();
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  /// What `ncclCommGetAsyncError` says. Joining and launching never end on the first poll.
  [[nodiscard]] ncclResult_t poll();
  /// For a blocking communicator, waits until `poll` has an answer.
  [[nodiscard]] ncclResult_t result_of_call();
  /// The group reaches `stream` only later, once each peer has asked for the same connection.
  void launch(std::vector<Transfer> transfers, std::shared_ptr<Stream> stream);
  /// Ends what is in flight without telling the peers, then waits for them to do the same, as NCCL's proxy may.
  void abort();

  [[nodiscard]] bool is_ready() const { return joined_ && !launching_; }
  [[nodiscard]] bool is_idle() const { return groups_.empty() && !launching_; }

  const int size;
  const int rank;
  const int device = Machine::get().current_device();
  const std::thread::id thread = std::this_thread::get_id();

 private:
  struct Group {
    std::vector<Transfer> transfers;
    std::shared_ptr<Stream> stream;
    Point end;
    std::optional<std::chrono::steady_clock::time_point> started;
    bool stuck = false;
  };

  [[nodiscard]] Member& member(int index) const;
  [[nodiscard]] Pipe& pipe(const Transfer& transfer) const;
  void connect(int peer);
  void finish_joining();
  void finish_launch();
  [[nodiscard]] bool is_awaited(const Group& group) const;
  [[nodiscard]] bool run(Group& group);
  void move(Transfer& transfer);
  void serve();
  [[nodiscard]] bool others_leave_within(std::chrono::milliseconds patience) const;

  Machine& machine_ = Machine::get();
  std::string name_;
  bool blocking_;
  std::int64_t bytes_per_peer_;
  /// It never reaches the other ranks.
  bool is_lost_ = machine_.fault_for("join").has_value();
  std::byte* shared_ = nullptr;
  bool joined_ = false;
  bool polled_ = false;
  bool aborted_ = false;
  ncclResult_t error_ = ncclSuccess;
  std::optional<Group> launching_;
  std::list<Group> groups_;
  /// By direction and peer.
  std::map<std::pair<bool, int>, std::int64_t> launched_;
  std::map<std::pair<bool, int>, std::int64_t> finished_;
  std::set<int> peers_;
  std::thread server_;
};

}  // namespace cuda_double
