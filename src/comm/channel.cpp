#include "comm/channel.hpp"

#include <algorithm>
#include <bit>
#include <deque>
#include <thread>
#include <vector>

#include "base/numbers.hpp"
#include "group/tree.hpp"

namespace meshckpt::internal {
namespace {

constexpr int message_tag = 100;
/// This and the next take turns: a rank that has left one agreement may announce to a rank that is still in it.
constexpr int announcement_tag = 101;

struct Announcement {
  std::int64_t sender = 0;
  std::int64_t bytes = 0;
};

template <class T>
std::span<std::byte> bytes_of_one(T& item) {
  return std::as_writable_bytes(std::span(&item, 1));
}

/// Calls `post` for parts of a message that are short enough for a group, and keeps its requests.
template <class Post>
void post_parts(std::span<std::byte> message, std::vector<Request>& requests, Post post) {
  for (std::int64_t at = 0; at < std::ssize(message); at += gib) {
    requests.push_back(post(message.subspan(at, std::min(gib, std::ssize(message) - at))));
  }
}

void post_send(std::span<std::byte> message, int to, Group& group, std::vector<Request>& requests) {
  post_parts(message, requests, [&](std::span<std::byte> part) { return group.send(part, to, message_tag); });
}

void post_receive(std::span<std::byte> message, int from, Group& group, std::vector<Request>& requests) {
  post_parts(message, requests, [&](std::span<std::byte> part) { return group.receive(part, from, message_tag); });
}

/// Short waits stay quick, and long ones leave the core to others at a cost of a few percent in latency.
void back_off(Clock::duration waited, Channel::Pace pace) {
  using namespace std::chrono_literals;
  if (pace == Channel::Pace::relaxed && waited >= 50us) {
    std::this_thread::sleep_for(std::clamp<Clock::duration>(waited / 4, 200us, 2ms));
  } else if (waited < 500us) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(std::min<Clock::duration>(waited / 32, 1ms));
  }
}

}  // namespace

Channel::Channel(std::unique_ptr<Group> group, std::shared_ptr<Watchdog> watchdog)
    : watchdog_(std::move(watchdog)), watch_(*watchdog_), group_(std::move(group)), agreement_(*group_, watch_) {}

void Channel::note_progress() {
  watch_.feed();
  agreement_.pulse(true);
}

void Channel::wait_until(const std::function<bool()>& finished, Pace pace) {
  // An engine advances one stage of a transfer per call, so several calls go between two sleeps.
  const int polls_per_pause = pace == Pace::prompt ? 8 : 3;
  const Clock::time_point start = Clock::now();
  for (std::int64_t polls = 1; !finished(); ++polls) {
    if (polls % polls_per_pause != 0) continue;
    agreement_.pulse(false);
    back_off(Clock::now() - start, pace);
  }
  watch_.feed();
}

void Channel::wait(std::span<Request> requests) {
  if (requests.empty()) return;
  wait_until([&] { return have_finished(requests); });
}

void Channel::agree(std::string_view name, const std::optional<Error>& failure, std::string_view terms) {
  const Phase phase(watch_, fmt::format("barrier '{}'", name));
  start_agreement(name, failure, terms);
  wait_until([this] { return test_agreement(); });
}

void Channel::start_agreement(std::string_view name, const std::optional<Error>& failure, std::string_view terms) {
  is_odd_agreement_ = !is_odd_agreement_;
  agreement_.arrive(fmt::format("'{}'{}{}", name, terms.empty() ? "" : " with ", terms), failure);
}

std::map<int, wire::Message> Channel::deliver(std::string_view name,
                                              const std::function<std::map<int, wire::Message>()>& work) {
  std::map<int, wire::Message> outgoing;
  FirstFailure failure;
  {
    const Phase phase(watch_, name);
    failure.attempt([&] { outgoing = work(); });
  }
  std::erase_if(outgoing, [](const auto& entry) { return entry.second.empty(); });
  std::map<int, wire::Message> incoming;
  incoming.insert(outgoing.extract(rank()));
  std::map<int, std::int64_t> bytes_to;
  for (const auto& [to, message] : outgoing) bytes_to[to] = std::ssize(message);

  const Phase phase(watch_, fmt::format("barrier '{}'", name));
  std::vector<Request> requests;
  for (const auto& [from, bytes] : announce(name, failure.error(), bytes_to)) {
    post_receive(incoming[from] = wire::Message(bytes), from, *group_, requests);
  }
  for (auto& [to, message] : outgoing) post_send(message, to, *group_, requests);
  wait(requests);
  return incoming;
}

// A synchronous send ends only once it is being received, and a rank arrives only once its sends have ended. So when
// all have arrived, no announcement is still on its way.
std::map<int, std::int64_t> Channel::announce(std::string_view name, const std::optional<Error>& failure,
                                              const std::map<int, std::int64_t>& bytes_to) {
  const int tag = announcement_tag + (is_odd_agreement_ ? 1 : 0);
  std::map<int, std::int64_t> bytes_from;
  const auto listen = [&] {
    Announcement heard;
    while (std::optional<Request> request = group_->take_announcement(bytes_of_one(heard), tag)) {
      wait({&*request, 1});
      bytes_from[static_cast<int>(heard.sender)] = heard.bytes;
    }
  };
  std::deque<Announcement> told;
  std::vector<Request> sends;
  sends.reserve(bytes_to.size());
  for (const auto& [to, bytes] : bytes_to) {
    sends.push_back(group_->announce(bytes_of_one(told.emplace_back(Announcement{rank(), bytes})), to, tag));
  }
  wait_until([&] {
    listen();
    return have_finished(sends);
  });
  start_agreement(name, failure);
  wait_until([&] {
    listen();
    return test_agreement();
  });
  return bytes_from;
}

void Channel::maximum(std::span<std::int64_t> numbers) {
  reduce(numbers, Reduction::maximum);
}

std::int64_t Channel::sum(std::int64_t number) {
  reduce({&number, 1}, Reduction::sum);
  return number;
}

void Channel::reduce(std::span<std::int64_t> numbers, Reduction reduction) {
  if (numbers.empty()) return;
  Request request = group_->reduce(numbers, reduction);
  wait({&request, 1});
}

void Channel::any(std::span<std::uint8_t> flags) {
  std::vector<std::int64_t> words(ceil_div(std::ssize(flags), sizeof(std::int64_t)));
  const std::span packed = std::as_writable_bytes(std::span(words)).first(flags.size());
  std::ranges::copy(std::as_bytes(flags), packed.begin());
  reduce(words, Reduction::bitwise_or);
  std::ranges::copy(packed, std::as_writable_bytes(flags).begin());
}

bool Channel::on_any_rank(bool is_so) {
  std::uint8_t flag = is_so ? 1 : 0;
  any({&flag, 1});
  return flag != 0;
}

std::vector<std::int64_t> Channel::gather(std::int64_t number) {
  const wire::Message bytes = pass_up(wire::encode(number), is_root());
  std::vector<std::int64_t> numbers(bytes.size() / sizeof number);
  std::ranges::copy(bytes, std::as_writable_bytes(std::span(numbers)).begin());
  return numbers;
}

// Open MPI's `MPI_Iallgather` has every rank message every other.
std::vector<std::int64_t> Channel::all_gather(std::int64_t number) {
  wire::Message numbers = wire::encode(gather(number));
  broadcast(numbers);
  return wire::decode<std::vector<std::int64_t>>(numbers);
}

wire::Message Channel::pass_up(wire::Message bytes, bool keeps) {
  reduce_to_root([&](const wire::Message& higher) { bytes.insert(bytes.end(), higher.begin(), higher.end()); },
                 [&] { return keeps ? wire::Message() : std::exchange(bytes, {}); });
  return bytes;
}

// A rank holds the messages of itself and of the ranks just above it, and hands the upper half on until one is left.
wire::Message Channel::deal_messages(std::vector<wire::Message> messages, bool deals) {
  if (!deals) messages = wire::decode<std::vector<wire::Message>>(receive(tree::parent_of(rank())));
  while (messages.size() > 1) {
    const std::size_t distance = std::bit_floor(messages.size() - 1);
    send(wire::encode(std::span(messages).subspan(distance)), rank() + static_cast<int>(distance));
    messages.resize(distance);
  }
  return std::move(messages.at(0));
}

void Channel::broadcast(wire::Message& message) {
  std::int64_t bytes = std::ssize(message);
  std::vector<Request> requests;
  requests.push_back(group_->broadcast(bytes_of_one(bytes)));
  wait(requests);
  message.resize(bytes);
  post_parts(message, requests, [this](std::span<std::byte> part) { return group_->broadcast(part); });
  wait(requests);
}

void Channel::reduce_to_root(const std::function<void(const wire::Message&)>& take,
                             const std::function<wire::Message()>& give) {
  for (const int child : tree::children_of(rank(), size())) take(receive(child));
  if (!is_root()) send(give(), tree::parent_of(rank()));
}

void Channel::send(wire::Message message, int to) {
  std::vector<Request> requests;
  std::int64_t bytes = std::ssize(message);
  post_send(bytes_of_one(bytes), to, *group_, requests);
  post_send(message, to, *group_, requests);
  wait(requests);
}

wire::Message Channel::receive(int from) {
  std::vector<Request> requests;
  std::int64_t bytes = 0;
  post_receive(bytes_of_one(bytes), from, *group_, requests);
  wait(requests);
  wire::Message message(bytes);
  post_receive(message, from, *group_, requests);
  wait(requests);
  return message;
}

}  // namespace meshckpt::internal
