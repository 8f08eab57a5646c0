#include "group/carried/carried_group.hpp"

#include "base/errors.hpp"
#include "group/carried/lifetime.hpp"
#include "group/carried/tree_call.hpp"

namespace meshckpt::internal {
namespace {

class CarriedGroup final : public Group {
 public:
  CarriedGroup(Network& network, Tags tags) : network_(network), tags_(tags) {}

  [[nodiscard]] int rank() const noexcept override { return network_.rank(); }
  [[nodiscard]] int size() const noexcept override { return network_.size(); }
  [[nodiscard]] std::string_view engine() const noexcept override { return size() > 1 ? "ucx" : "none"; }
  [[nodiscard]] bool allows_threads() const override { return true; }
  [[nodiscard]] std::optional<MPI_Comm> mpi_comm() const noexcept override { return std::nullopt; }
  void require_running() const override {
    if (network_.is_closed()) fail(ErrorCode::invalid_argument, "the process is ending");
  }
  [[nodiscard]] std::unique_ptr<BeforeEnd> before_end(std::function<void()> action) const override {
    return before_networks_end(std::move(action), size() > 1);
  }

  std::unique_ptr<Group> duplicate() override {
    return std::make_unique<CarriedGroup>(network_, tags_.within(duplicates).within(duplicates_made_++));
  }
  int lowest_rank_on_host() override { return network_.lowest_rank_on_host(); }

  Request send(std::span<const std::byte> message, int to, int tag) override {
    return network_.send(message, to, tags_.within(messages).within(tag).from(rank()));
  }

  Request receive(std::span<std::byte> message, int from, int tag) override {
    return network_.receive(message, tags_.within(messages).within(tag).from(from));
  }

  Request announce(std::span<const std::byte> message, int to, int tag) override {
    return network_.send(message, to, tags_.within(announcements).within(tag).seed, /*synchronous=*/true);
  }

  std::optional<Request> take_announcement(std::span<std::byte> message, int tag) override {
    const std::uint64_t from_anyone = tags_.within(announcements).within(tag).seed;
    if (!network_.has_message(from_anyone)) return std::nullopt;
    return network_.receive(message, from_anyone);
  }

  Request reduce(std::span<std::int64_t> numbers, Reduction reduction) override {
    return start_tree_call(network_, next_call(), std::as_writable_bytes(numbers), reduction);
  }

  Request broadcast(std::span<std::byte> message) override {
    return start_tree_call(network_, next_call(), message, std::nullopt);
  }

 private:
  enum Kind : std::int64_t { messages, announcements, collective_calls, duplicates };

  Tags next_call() { return tags_.within(collective_calls).within(calls_made_++); }

  Network& network_;
  Tags tags_;
  /// The ranks make both in one order, so they count alike.
  std::int64_t calls_made_ = 0;
  std::int64_t duplicates_made_ = 0;
};

}  // namespace

std::unique_ptr<Group> carried_group(Network& network, std::uint64_t secret) {
  return std::make_unique<CarriedGroup>(network, Tags{secret});
}

std::unique_ptr<Group> lone_group() {
  static Network& alone = *new Network(nullptr, 0, 1);
  return carried_group(alone, 0);
}

}  // namespace meshckpt::internal
