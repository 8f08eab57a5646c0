#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <utility>
#include <vector>

#include "comm/channel.hpp"
#include "device/copier.hpp"
#include "exchange/transport/buffer_ring.hpp"
#include "exchange/transport/held_memory.hpp"
#include "exchange/transport/transport.hpp"

namespace meshckpt::internal {

/// Through host memory and the channel's group, whichever its engine. What is contiguous already is neither packed nor
/// unpacked.
class MpiTransport final : public Transport {
 public:
  /// Takes buffers for `rounds`.
  MpiTransport(Channel& channel, const Plan& plan, const HeldMemory& held_memory, std::span<const Round* const> rounds,
               Copier& copier, FirstFailure& failure);

  [[nodiscard]] bool has_room_for(const Round& round) const override;
  [[nodiscard]] std::byte* chunk_in_place(const Round& round) const override;
  bool poll() override;
  void start_gather(const Round& round, std::byte* chunk, bool is_kept) override;
  void finish_gather() override;
  void start_scatter(const Round& round, std::byte* chunk) override;
  void finish_scatter() override;

 private:
  /// Where fragments are on this rank.
  enum class Side { held, chunk };

  /// A round that has started.
  struct Slot {
    const Round* round = nullptr;
    std::byte* chunk = nullptr;
    std::byte* free_scratch = nullptr;
    std::vector<Request> requests = {};
    /// Messages that arrive in scratch memory, to be unpacked.
    std::vector<std::pair<const Link*, std::byte*>> arrivals = {};
    /// How many of its messages have yet to be passed on.
    int relays_left = 0;

    [[nodiscard]] std::byte* take_scratch(std::int64_t bytes);
  };

  /// A message that goes on to twins once it is here.
  struct Relay {
    Slot* slot = nullptr;
    const Link* link = nullptr;
    const std::byte* message = nullptr;
    Request arrival = {};
  };

  Slot& begin_round(const Round& round, std::byte* chunk);
  [[nodiscard]] View view_of(const Fragment& fragment, Side side, std::byte* chunk) const;
  /// Where the fragments start, if they lie one after another in host memory just as a message has them.
  [[nodiscard]] std::byte* as_message(std::span<const Fragment> fragments, Side side, std::byte* chunk) const;
  [[nodiscard]] std::int64_t scratch_bytes_of(const Round& round) const;
  void receive(std::span<const Link> links, Side into, Slot& slot);
  void send(std::span<const Link> links, Side from, Slot& slot);
  void post_send(const std::byte* message, std::int64_t bytes, int peer, int hops, Slot& slot);
  void pass_on_arrivals();
  void copy_own(Side from, Side to, const Slot& slot);
  void finish_round(Side into);

  Channel& channel_;
  const Plan& plan_;
  const HeldMemory& held_memory_;
  Copier& copier_;
  FirstFailure& failure_;
  BufferRing scratch_;
  /// Oldest first.
  std::deque<Slot> slots_;
  /// By `Link::hops`, each in the order of the rounds.
  std::map<int, std::deque<Relay>> relays_;
};

}  // namespace meshckpt::internal
