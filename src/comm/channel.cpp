#include "comm/channel.hpp"

#include <algorithm>
#include <bit>
#include <thread>
#include <vector>

#include "base/numbers.hpp"

namespace meshckpt::internal {
namespace {

/// Apart from the tags of the exchange, which shares the communicator.
constexpr int message_tag = 100;
/// This and the next take turns: a rank that has left one agreement may announce to a rank that is still in it.
constexpr int announcement_tag = 101;

/// Calls `post` for parts of a message that MPI's int can count.
template <class Post>
void for_each_part(std::span<std::byte> message, Post post) {
  for (std::int64_t at = 0; at < std::ssize(message); at += gib) {
    post(message.data() + at, static_cast<int>(std::min(gib, std::ssize(message) - at)));
  }
}

void post_send(std::span<std::byte> message, int to, MPI_Comm comm, std::vector<MPI_Request>& requests) {
  for_each_part(message, [&](std::byte* part, int bytes) {
    call_mpi("MPI_Isend", MPI_Isend, part, bytes, MPI_BYTE, to, message_tag, comm, &requests.emplace_back());
  });
}

void post_receive(std::span<std::byte> message, int from, MPI_Comm comm, std::vector<MPI_Request>& requests) {
  for_each_part(message, [&](std::byte* part, int bytes) {
    call_mpi("MPI_Irecv", MPI_Irecv, part, bytes, MPI_BYTE, from, message_tag, comm, &requests.emplace_back());
  });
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

Channel::Channel(MPI_Comm parent, std::shared_ptr<Watchdog> watchdog)
    : watchdog_(std::move(watchdog)),
      watch_(*watchdog_),
      comm_(Communicator::duplicate(parent)),
      agreement_(*comm_, watch_) {}

void Channel::note_progress() {
  watch_.feed();
  agreement_.pulse(true);
}

void Channel::wait_until(const std::function<bool()>& finished, Pace pace) {
  // MPI advances one stage of a transfer per call, so several calls go between two sleeps.
  const int polls_per_pause = pace == Pace::prompt ? 8 : 3;
  const Clock::time_point start = Clock::now();
  for (std::int64_t polls = 1; !finished(); ++polls) {
    if (polls % polls_per_pause != 0) continue;
    agreement_.pulse(false);
    back_off(Clock::now() - start, pace);
  }
  watch_.feed();
}

void Channel::wait(std::span<MPI_Request> requests) {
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
  std::vector<MPI_Request> requests;
  for (const auto& [from, bytes] : announce(name, failure.error(), bytes_to)) {
    post_receive(incoming[from] = wire::Message(bytes), from, comm(), requests);
  }
  for (auto& [to, message] : outgoing) post_send(message, to, comm(), requests);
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
    while (true) {
      int found = 0;
      MPI_Status status;
      call_mpi("MPI_Iprobe", MPI_Iprobe, MPI_ANY_SOURCE, tag, comm(), &found, &status);
      if (found == 0) return;
      MPI_Request request = MPI_REQUEST_NULL;
      call_mpi("MPI_Irecv", MPI_Irecv, &bytes_from[status.MPI_SOURCE], 1, MPI_INT64_T, status.MPI_SOURCE, tag, comm(),
               &request);
      wait({&request, 1});
    }
  };
  std::vector<MPI_Request> sends;
  for (const auto& [to, bytes] : bytes_to) {
    call_mpi("MPI_Issend", MPI_Issend, &bytes, 1, MPI_INT64_T, to, tag, comm(), &sends.emplace_back());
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
  reduce(numbers, MPI_MAX);
}

std::int64_t Channel::sum(std::int64_t number) {
  reduce({&number, 1}, MPI_SUM);
  return number;
}

void Channel::reduce(std::span<std::int64_t> numbers, MPI_Op operation) {
  MPI_Request request = MPI_REQUEST_NULL;
  if (numbers.empty()) return;
  call_mpi("MPI_Iallreduce", MPI_Iallreduce, MPI_IN_PLACE, numbers.data(), narrow<int>(numbers.size()), MPI_INT64_T,
           operation, comm(), &request);
  wait({&request, 1});
}

void Channel::any(std::span<std::uint8_t> flags) {
  MPI_Request request = MPI_REQUEST_NULL;
  if (flags.empty()) return;
  call_mpi("MPI_Iallreduce", MPI_Iallreduce, MPI_IN_PLACE, flags.data(), narrow<int>(flags.size()), MPI_UINT8_T,
           MPI_BOR, comm(), &request);
  wait({&request, 1});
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
wire::Message Channel::deal_messages(std::vector<wire::Message> messages) {
  if (!is_root()) messages = wire::decode<std::vector<wire::Message>>(receive(parent_of(rank())));
  while (messages.size() > 1) {
    const std::size_t distance = std::bit_floor(messages.size() - 1);
    send(wire::encode(std::span(messages).subspan(distance)), rank() + static_cast<int>(distance));
    messages.resize(distance);
  }
  return std::move(messages.at(0));
}

void Channel::broadcast(wire::Message& message) {
  std::int64_t bytes = std::ssize(message);
  std::vector<MPI_Request> requests(1);
  call_mpi("MPI_Ibcast", MPI_Ibcast, &bytes, 1, MPI_INT64_T, 0, comm(), requests.data());
  wait(requests);
  message.resize(bytes);
  for_each_part(message, [&](std::byte* part, int part_bytes) {
    call_mpi("MPI_Ibcast", MPI_Ibcast, part, part_bytes, MPI_BYTE, 0, comm(), &requests.emplace_back());
  });
  wait(requests);
}

void Channel::reduce_to_root(const std::function<void(const wire::Message&)>& take,
                             const std::function<wire::Message()>& give) {
  for (int distance = 1; (rank() & distance) == 0 && rank() + distance < size(); distance *= 2) {
    take(receive(rank() + distance));
  }
  if (!is_root()) send(give(), parent_of(rank()));
}

void Channel::send(wire::Message message, int to) {
  std::vector<MPI_Request> requests;
  std::int64_t bytes = std::ssize(message);
  post_send(std::as_writable_bytes(std::span(&bytes, 1)), to, comm(), requests);
  post_send(message, to, comm(), requests);
  wait(requests);
}

wire::Message Channel::receive(int from) {
  std::vector<MPI_Request> requests;
  std::int64_t bytes = 0;
  post_receive(std::as_writable_bytes(std::span(&bytes, 1)), from, comm(), requests);
  wait(requests);
  wire::Message message(bytes);
  post_receive(message, from, comm(), requests);
  wait(requests);
  return message;
}

}  // namespace meshckpt::internal
