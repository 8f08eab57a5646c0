#include "group/carried/tree_call.hpp"

#include <array>
#include <atomic>
#include <vector>

#include "base/hash.hpp"
#include "base/numbers.hpp"
#include "group/tree.hpp"

namespace meshckpt::internal {
namespace {

std::int64_t reduced(std::int64_t one, std::int64_t other, Reduction reduction) {
  if (reduction == Reduction::minimum) return std::min(one, other);
  if (reduction == Reduction::maximum) return std::max(one, other);
  if (reduction == Reduction::bitwise_or) return one | other;
  // Sums of hashes wrap around.
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(one) + static_cast<std::uint64_t>(other));
}

class TreeCall final : public Network::Routine {
 public:
  TreeCall(Network& network, Tags tags, std::span<const std::byte> data, std::optional<Reduction> reduction)
      : network_(network),
        tags_(tags),
        reduction_(reduction),
        children_(tree::children_of(network.rank(), network.size())),
        numbers_(ceil_div(std::ssize(data), sizeof(std::int64_t))),
        next_stage_(reduction ? 0 : first_stage_down) {
    std::ranges::copy(data, bytes().begin());
  }

  bool advance() override {
    constexpr std::array stages = {&TreeCall::hear_children, &TreeCall::tell_parent, &TreeCall::hear_parent,
                                   &TreeCall::tell_children};
    while (have_finished(requests_)) {
      requests_.clear();
      if (next_stage_ == stages.size()) return is_done_ = true;
      (this->*stages.at(next_stage_++))();
    }
    return false;
  }

  [[nodiscard]] bool is_done() const noexcept { return is_done_; }
  [[nodiscard]] std::span<std::byte> bytes() { return std::as_writable_bytes(std::span(numbers_)); }

 private:
  static constexpr std::size_t first_stage_down = 2;

  void hear_children() {
    for (const int child : children_) {
      const std::span numbers(from_children_.emplace_back(numbers_.size()));
      requests_.push_back(network_.receive(std::as_writable_bytes(numbers), tags_.from(child)));
    }
  }

  void tell_parent() {
    for (const std::vector<std::int64_t>& theirs : from_children_) {
      std::ranges::transform(numbers_, theirs, numbers_.begin(),
                             [this](std::int64_t one, std::int64_t other) { return reduced(one, other, *reduction_); });
    }
    if (network_.rank() > 0) tell(tree::parent_of(network_.rank()));
  }

  void hear_parent() {
    if (network_.rank() == 0) return;
    requests_.push_back(network_.receive(bytes(), tags_.from(tree::parent_of(network_.rank()))));
  }

  // The last child has the most ranks below it.
  void tell_children() {
    std::for_each(children_.rbegin(), children_.rend(), [this](int child) { tell(child); });
  }

  void tell(int rank) { requests_.push_back(network_.send(bytes(), rank, tags_.from(network_.rank()))); }

  Network& network_;
  Tags tags_;
  std::optional<Reduction> reduction_;
  std::vector<int> children_;
  std::vector<std::int64_t> numbers_;
  std::vector<std::vector<std::int64_t>> from_children_;
  std::vector<Request> requests_;
  std::size_t next_stage_;
  /// Any thread's poll may set it.
  std::atomic<bool> is_done_ = false;
};

class TreeCallResult final : public Request::Pending {
 public:
  TreeCallResult(Network& network, std::shared_ptr<TreeCall> call, std::span<std::byte> result)
      : network_(network), call_(std::move(call)), result_(result) {}

  bool test() override {
    if (!call_->is_done()) network_.poll();
    if (!call_->is_done()) {
      network_.require_all_ranks();
      return false;
    }
    std::ranges::copy(call_->bytes().first(result_.size()), result_.begin());
    return true;
  }

 private:
  Network& network_;
  std::shared_ptr<TreeCall> call_;
  std::span<std::byte> result_;
};

}  // namespace

Tags Tags::within(std::int64_t kind) const noexcept {
  const std::array both = {seed, static_cast<std::uint64_t>(kind)};
  return {checksum(std::as_bytes(std::span(both)))};
}

Request start_tree_call(Network& network, Tags tags, std::span<std::byte> data, std::optional<Reduction> reduction) {
  auto call = std::make_shared<TreeCall>(network, tags, data, reduction);
  network.start(call);
  return Request(std::make_unique<TreeCallResult>(network, std::move(call), data));
}

}  // namespace meshckpt::internal
