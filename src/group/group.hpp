#pragma once

#include <mpi.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

namespace meshckpt::internal {

/// A call on a `Group` that has begun. It moves only while some request of this process is polled.
class Request {
 public:
  class Pending {
   public:
    Pending() = default;
    virtual ~Pending() = default;
    Pending(const Pending&) = delete;
    Pending& operator=(const Pending&) = delete;

    /// Not called again once it has been true.
    [[nodiscard]] virtual bool test() = 0;
    virtual void cancel() noexcept {}
  };

  /// One that has finished.
  Request() = default;
  explicit Request(std::unique_ptr<Pending> pending) : pending_(std::move(pending)) {}

  /// Does not wait. Throws `communication`, after which the group is of no more use.
  [[nodiscard]] bool has_finished() {
    if (pending_ && pending_->test()) pending_.reset();
    return !pending_;
  }
  /// For a short receive, once the group has failed.
  void cancel() noexcept {
    if (pending_) std::exchange(pending_, nullptr)->cancel();
  }

 private:
  std::unique_ptr<Pending> pending_;
};

template <class Requests>
[[nodiscard]] bool have_finished(Requests& requests) {
  return std::ranges::all_of(requests, &Request::has_finished);
}

/// Runs an action once: when the engine of a group ends, while it still works, or else when this object ends.
/// At the engine's end the newest runs first. In a forked child it never runs. The action must not throw.
class BeforeEnd {
 public:
  BeforeEnd() = default;
  virtual ~BeforeEnd() = default;
  BeforeEnd(const BeforeEnd&) = delete;
  BeforeEnd& operator=(const BeforeEnd&) = delete;
};

enum class Reduction { minimum, maximum, sum, bitwise_or };

/// Ranks, and the engine that carries their messages. For one thread at a time, and its calls need no order with those
/// of another group. Memory given to a call must last until its request has finished.
class Group {
 public:
  Group() = default;
  virtual ~Group() = default;
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;

  [[nodiscard]] virtual int rank() const noexcept = 0;
  [[nodiscard]] virtual int size() const noexcept = 0;
  /// As reports name it.
  [[nodiscard]] virtual std::string_view engine() const noexcept = 0;
  /// Whether threads of our own may use groups of this engine.
  [[nodiscard]] virtual bool allows_threads() const = 0;
  /// For the collective writer alone. None if the engine is not MPI.
  [[nodiscard]] virtual std::optional<MPI_Comm> mpi_comm() const noexcept = 0;
  /// Throws `invalid_argument` once the engine has ended.
  virtual void require_running() const = 0;
  [[nodiscard]] virtual std::unique_ptr<BeforeEnd> before_end(std::function<void()> action) const = 0;

  /// These two are collective, and may block: call them within a `Phase`.
  [[nodiscard]] virtual std::unique_ptr<Group> duplicate() = 0;
  [[nodiscard]] virtual int lowest_rank_on_host() = 0;

  /// Messages of one tag between two ranks keep their order. Each is under 2 GiB.
  [[nodiscard]] virtual Request send(std::span<const std::byte> message, int to, int tag) = 0;
  [[nodiscard]] virtual Request receive(std::span<std::byte> message, int from, int tag) = 0;
  /// For a rank that does not know who will write to it. The request finishes only once the message is being taken.
  [[nodiscard]] virtual Request announce(std::span<const std::byte> message, int to, int tag) = 0;
  /// Receives an announcement from any rank, if one has come.
  [[nodiscard]] virtual std::optional<Request> take_announcement(std::span<std::byte> message, int tag) = 0;

  /// Collective. The result replaces `numbers` in the poll that finishes the request. It may be dropped before that.
  [[nodiscard]] virtual Request reduce(std::span<std::int64_t> numbers, Reduction reduction) = 0;
  /// Collective, from rank 0.
  [[nodiscard]] virtual Request broadcast(std::span<std::byte> message) = 0;
};

}  // namespace meshckpt::internal
