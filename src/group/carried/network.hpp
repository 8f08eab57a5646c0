#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <tuple>

#include "group/carried/carrier.hpp"
#include "group/carried/exit_watch.hpp"
#include "group/group.hpp"
#include "meshckpt/error.hpp"

namespace meshckpt::internal {

/// One rank, as the others know it.
struct Member {
  std::string address;
  int lowest_rank_on_host = 0;
  /// Ranks for which this is equal see each other's processes.
  int lowest_rank_in_container = 0;
  /// Zero if it is not to be watched.
  int process = 0;

  static auto fields(auto& s) {
    return std::tie(s.address, s.lowest_rank_on_host, s.lowest_rank_in_container, s.process);
  }
};

/// The ranks that have met, and the carrier between them, for all of their groups and for any thread.
///
/// The first failure stops it for good, as does a transfer that is dropped: nothing then moves, so no memory that was
/// given to a transfer is touched again.
class Network {
 public:
  /// A call of several stages. Every poll of the network moves it on, as MPI does its collective calls.
  class Routine {
   public:
    Routine() = default;
    virtual ~Routine() = default;
    Routine(const Routine&) = delete;
    Routine& operator=(const Routine&) = delete;

    /// Whether it is done.
    [[nodiscard]] virtual bool advance() = 0;
  };

  /// One rank needs no carrier.
  Network(std::unique_ptr<Carrier> carrier, int rank, int size);

  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return size_; }

  /// A rank can send only to those that it has learnt of. It must learn of itself no later than of any other.
  void learn(std::map<int, Member> members);
  [[nodiscard]] int lowest_rank_on_host();

  [[nodiscard]] Request send(std::span<const std::byte> message, int to, std::uint64_t tag, bool synchronous = false);
  [[nodiscard]] Request receive(std::span<std::byte> message, std::uint64_t tag);
  [[nodiscard]] bool has_message(std::uint64_t tag);
  /// The network keeps the routine until it is done.
  void start(std::shared_ptr<Routine> routine);
  void poll();
  /// For a request that a poll has not finished. Throws if it waits in vain.
  void require_all_ranks();

  /// For the end of the process. From now on no request finishes, and none fails.
  void close();
  [[nodiscard]] bool is_closed();

 private:
  class Transfer;

  /// Runs `work` in this thread's turn, unless the network is closed, and says whether it was true.
  template <class Work>
  bool use(Work work);
  template <class Post>
  [[nodiscard]] Request transfer(Post post);

  std::unique_ptr<Carrier> carrier_;
  int rank_;
  int size_;
  std::recursive_mutex mutex_;
  std::map<int, Member> members_;
  ExitWatch exits_;
  std::list<std::shared_ptr<Routine>> routines_;
  /// A routine's own polls must not come back to it.
  bool is_in_routines_ = false;
  bool is_closed_ = false;
  std::optional<Error> failure_;
};

}  // namespace meshckpt::internal
