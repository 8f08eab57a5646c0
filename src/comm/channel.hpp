#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "base/errors.hpp"
#include "base/wire.hpp"
#include "comm/agreement.hpp"
#include "comm/watchdog.hpp"
#include "group/group.hpp"

namespace meshckpt::internal {

/// All ranks of a mesh, for one thread at a time. Its waits sleep rather than spin, and count against the deadline
/// within a `Phase` on `watch()`. A series of calls must end in an agreement, which is a phase of its own.
class Channel {
 public:
  /// Collective, and blocks: call it within a `Phase`.
  Channel(std::unique_ptr<Group> group, std::shared_ptr<Watchdog> watchdog);
  ~Channel() = default;
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;

  [[nodiscard]] int rank() const noexcept { return group_->rank(); }
  [[nodiscard]] int size() const noexcept { return group_->size(); }
  [[nodiscard]] bool is_root() const noexcept { return rank() == 0; }
  /// Tags from 100 on are the channel's own.
  [[nodiscard]] Group& group() const noexcept { return *group_; }
  [[nodiscard]] Watchdog::Watch& watch() noexcept { return watch_; }

  /// Restarts the deadline, here and on the ranks that wait for this one.
  void note_progress();
  /// Moves on the news of earlier progress, for a rank that waits for work of its own. It restarts no deadline itself.
  void pass_on_progress() { agreement_.pulse(false); }
  /// How soon a wait notices its end. A rank with many transfers in flight gains more from leaving the core to them.
  enum class Pace { prompt, relaxed };
  /// Polls `finished` until it is true.
  void wait_until(const std::function<bool()>& finished, Pace pace = Pace::prompt);
  void wait(std::span<Request> requests);

  /// A named barrier. If any rank brings a failure, all throw that of the lowest; if they differ in `name` or in
  /// `terms` (the arguments that must be equal), all throw that.
  void agree(std::string_view name, const std::optional<Error>& failure = std::nullopt, std::string_view terms = {});
  /// The same without waiting, and so without a deadline. Call `test_agreement` until it is true or throws.
  void start_agreement(std::string_view name, const std::optional<Error>& failure, std::string_view terms = {});
  [[nodiscard]] bool test_agreement() { return agreement_.test(); }

  /// Runs local `work`, then agrees on how it went.
  template <class Work>
  void together(std::string_view name, Work&& work) {
    FirstFailure failure;
    {
      const Phase phase(watch_, name);
      failure.attempt(std::forward<Work>(work));
    }
    agree(name, failure.error());
  }

  /// Rank 0 runs `make`; all get its result, or throw its error.
  template <class Make>
  auto from_root(std::string_view name, Make&& make) {
    decltype(make()) result{};
    together(name, [&] {
      if (is_root()) result = make();
    });
    share(name, result);
    return result;
  }

  /// Combines the ranks' items up a tree and gives all the result. `merge(lower, higher)` adds the item of some ranks
  /// to that of the ranks just below them; what it throws is thrown on all.
  template <class T, class Merge>
  T merge_all(std::string_view name, T item, Merge&& merge) {
    together(name, [&] { merge_to_root(item, merge); });
    share(name, item);
    return item;
  }

  /// The first half of that, for use within `together`. Only rank 0's item is of use afterwards.
  template <class T, class Merge>
  void merge_to_root(T& item, Merge&& merge) {
    merge_up(item, merge, is_root());
  }

  /// The same, but a rank that `keeps` passes only an empty item on.
  template <class T, class Merge>
  void merge_up(T& item, Merge&& merge, bool keeps) {
    FirstFailure failure;
    reduce_to_root([&](const wire::Message& higher) { failure.attempt([&] { merge(item, wire::decode<T>(higher)); }); },
                   [&] { return keeps || failure.error() ? wire::encode(T{}) : wire::encode(item); });
    if (failure.error()) throw Error(*failure.error());
  }

  /// Rank 0's `item` goes through every `stride`th rank and back to it. Each calls `visit`, which must not throw.
  template <class T, class Visit>
  void relay(T& item, int stride, Visit&& visit) {
    if (rank() % stride != 0) return;
    const int last = (size() - 1) / stride * stride;
    if (!is_root()) item = wire::decode<T>(receive(rank() - stride));
    visit();
    if (last == 0) return;
    send(wire::encode(item), rank() == last ? 0 : rank() + stride);
    if (is_root()) item = wire::decode<T>(receive(last));
  }

  /// Rank 0 brings an item for every rank, and each gets its own, down the tree.
  template <class T>
  [[nodiscard]] T deal(const std::vector<T>& items) {
    return deal_down(items, is_root());
  }

  /// The same from several ranks. One that `deals` brings the items of itself and of the ranks below it in the tree, up
  /// to the next that deals.
  template <class T>
  [[nodiscard]] T deal_down(const std::vector<T>& items, bool deals) {
    std::vector<wire::Message> messages;
    messages.reserve(items.size());
    for (const T& item : items) messages.push_back(wire::encode(item));
    return wire::decode<T>(deal_messages(std::move(messages), deals));
  }

  /// Appends what this rank's children in the tree pass up to `bytes`, in the order of their ranks. A rank that `keeps`
  /// returns all of that, and any other passes it up.
  [[nodiscard]] wire::Message pass_up(wire::Message bytes, bool keeps);

  /// As `together`, for work that makes messages. Each goes to the rank that is its key, and the result holds those
  /// sent here, by sender. Two ranks that have nothing for each other exchange nothing.
  [[nodiscard]] std::map<int, wire::Message> deliver(std::string_view name,
                                                     const std::function<std::map<int, wire::Message>()>& work);
  /// Each number becomes its maximum over the ranks.
  void maximum(std::span<std::int64_t> numbers);
  [[nodiscard]] std::int64_t sum(std::int64_t number);
  /// Each flag becomes 1 if it is on any rank.
  void any(std::span<std::uint8_t> flags);
  [[nodiscard]] bool on_any_rank(bool is_so);
  /// On rank 0, the number of every rank.
  [[nodiscard]] std::vector<std::int64_t> gather(std::int64_t number);
  /// The same on all.
  [[nodiscard]] std::vector<std::int64_t> all_gather(std::int64_t number);
  /// Rank 0's message replaces the others'.
  void broadcast(wire::Message& message);

 private:
  template <class T>
  void share(std::string_view name, T& item) {
    if (size() == 1) return;
    const Phase phase(watch_, name);
    wire::Message message = is_root() ? wire::encode(item) : wire::Message();
    broadcast(message);
    if (!is_root()) item = wire::decode<T>(message);
  }

  /// An agreement, in which each rank learns who has how many bytes for it.
  [[nodiscard]] std::map<int, std::int64_t> announce(std::string_view name, const std::optional<Error>& failure,
                                                     const std::map<int, std::int64_t>& bytes_to);
  [[nodiscard]] wire::Message deal_messages(std::vector<wire::Message> messages, bool deals);
  void reduce(std::span<std::int64_t> numbers, Reduction reduction);
  void send(wire::Message message, int to);
  [[nodiscard]] wire::Message receive(int from);
  void reduce_to_root(const std::function<void(const wire::Message&)>& take,
                      const std::function<wire::Message()>& give);

  std::shared_ptr<Watchdog> watchdog_;
  Watchdog::Watch watch_;
  std::unique_ptr<Group> group_;
  Agreement agreement_;
  /// Flips at each agreement, so it is the same on all ranks.
  bool is_odd_agreement_ = false;
};

}  // namespace meshckpt::internal
