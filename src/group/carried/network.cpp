#include "group/carried/network.hpp"

#include <chrono>

#include "base/errors.hpp"

namespace meshckpt::internal {

template <class Work>
bool Network::use(Work work) {
  const std::scoped_lock lock(mutex_);
  if (is_closed_) return false;
  if (failure_) throw Error(*failure_);
  try {
    return work();
  } catch (...) {
    failure_ = current_error(ErrorCode::communication);
    throw Error(*failure_);
  }
}

class Network::Transfer final : public Request::Pending {
 public:
  explicit Transfer(Network& network) : network_(network) {}
  ~Transfer() override {
    if (ticket_ == nullptr) return;
    const std::scoped_lock lock(network_.mutex_);
    if (!network_.failure_) network_.failure_.emplace(ErrorCode::communication, "an earlier transfer was given up");
  }
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;

  void begin(Carrier::Ticket ticket) noexcept { ticket_ = ticket; }

  bool test() override {
    return network_.use([this] {
      if (has_arrived()) return true;
      network_.poll();
      if (has_arrived()) return true;
      network_.require_all_ranks();
      return false;
    });
  }

 private:
  bool has_arrived() {
    if (ticket_ != nullptr && network_.carrier_->has_finished(ticket_)) ticket_ = nullptr;
    return ticket_ == nullptr;
  }

  Network& network_;
  Carrier::Ticket ticket_ = nullptr;
};

Network::Network(std::unique_ptr<Carrier> carrier, int rank, int size)
    : carrier_(std::move(carrier)), rank_(rank), size_(size) {}

void Network::learn(std::map<int, Member> members) {
  const std::scoped_lock lock(mutex_);
  members_.insert(members.extract(rank_));
  const int container = members_.at(rank_).lowest_rank_in_container;
  for (auto& [rank, member] : members) {
    if (members_.contains(rank)) continue;
    if (member.process != 0 && member.lowest_rank_in_container == container) exits_.add(rank, member.process);
    members_.emplace(rank, std::move(member));
  }
}

int Network::lowest_rank_on_host() {
  const std::scoped_lock lock(mutex_);
  return size_ == 1 ? 0 : members_.at(rank_).lowest_rank_on_host;
}

template <class Post>
Request Network::transfer(Post post) {
  auto pending = std::make_unique<Transfer>(*this);
  use([&] {
    if (!carrier_) fail(ErrorCode::internal, "a rank that is alone has nobody to exchange messages with");
    pending->begin(post());
    return true;
  });
  return Request(std::move(pending));
}

Request Network::send(std::span<const std::byte> message, int to, std::uint64_t tag, bool synchronous) {
  return transfer([&] { return carrier_->send(message, to, members_.at(to).address, tag, synchronous); });
}

Request Network::receive(std::span<std::byte> message, std::uint64_t tag) {
  return transfer([&] { return carrier_->receive(message, tag); });
}

bool Network::has_message(std::uint64_t tag) {
  poll();
  return use([&] { return carrier_ && carrier_->has_message(tag); });
}

void Network::start(std::shared_ptr<Routine> routine) {
  use([&] {
    routines_.push_back(std::move(routine));
    return true;
  });
  poll();
}

void Network::poll() {
  // The carrier moves a few KiB a call. Other threads wait for their turn meanwhile.
  constexpr std::chrono::microseconds longest_turn{500};
  use([&] {
    if (is_in_routines_) return true;
    const auto end = std::chrono::steady_clock::now() + longest_turn;
    while (carrier_ && carrier_->progress() && std::chrono::steady_clock::now() < end) continue;
    is_in_routines_ = true;
    routines_.remove_if([](const std::shared_ptr<Routine>& routine) { return routine->advance(); });
    is_in_routines_ = false;
    return true;
  });
}

void Network::require_all_ranks() {
  use([&] {
    // A routine may be one that nobody waits for.
    const std::optional<int> gone = is_in_routines_ ? std::nullopt : exits_.long_gone();
    if (gone) fail(ErrorCode::communication, "rank {} has exited, but this call needs all ranks", *gone);
    return true;
  });
}

void Network::close() {
  const std::scoped_lock lock(mutex_);
  is_closed_ = true;
}

bool Network::is_closed() {
  const std::scoped_lock lock(mutex_);
  return is_closed_;
}

}  // namespace meshckpt::internal
