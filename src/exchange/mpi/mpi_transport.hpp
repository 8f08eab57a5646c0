#pragma once

#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "comm/channel.hpp"
#include "device/copier.hpp"
#include "device/host_buffer.hpp"
#include "exchange/transport/held_memory.hpp"
#include "exchange/transport/transport.hpp"

namespace meshckpt::internal {

/// Through host memory and MPI. What is contiguous already is neither packed nor unpacked.
class MpiTransport final : public Transport {
 public:
  /// Takes buffers for the largest of `rounds`.
  MpiTransport(Channel& channel, const Plan& plan, const HeldMemory& held_memory, std::span<const Round* const> rounds,
               Copier& copier, FirstFailure& failure);

  void start_gather(const Round& round, std::size_t slot, std::byte* destination) override;
  std::span<const std::byte> finish_gather(const Round& round, std::size_t slot) override;
  std::span<std::byte> prepare_scatter(const Round& round, std::size_t slot) override;
  void start_scatter(const Round& round, std::size_t slot) override;
  void finish_scatter(const Round& round, std::size_t slot) override;

 private:
  /// Where fragments are on this rank.
  enum class Side { held, chunk };

  struct Slot {
    HostBuffer scratch;
    std::int64_t scratch_used = 0;
    std::byte* chunk = nullptr;
    /// Whether the chunk is the held memory itself.
    bool in_place = false;
    std::vector<MPI_Request> requests;
    /// Messages that arrive in scratch memory, to be unpacked.
    std::vector<std::pair<const Link*, std::byte*>> arrivals;

    [[nodiscard]] std::byte* take_scratch(std::int64_t bytes);
  };

  Slot& begin_round(const Round& round, std::size_t slot, std::byte* destination);
  [[nodiscard]] View view_of(const Fragment& fragment, Side side, const Slot& slot) const;
  /// Where the fragments start, if they lie one after another in host memory just as a message has them.
  [[nodiscard]] std::byte* as_message(std::span<const Fragment> fragments, Side side, const Slot& slot) const;
  [[nodiscard]] std::byte* as_chunk(const Round& round, const Slot& slot) const;
  void receive(std::span<const Link> links, Side into, Slot& slot);
  void send(std::span<const Link> links, Side from, Slot& slot);
  void copy_own(const Round& round, Side from, Side to, const Slot& slot);
  void finish_round(Side into, Slot& slot);

  Channel& channel_;
  const Plan& plan_;
  const HeldMemory& held_memory_;
  Copier& copier_;
  FirstFailure& failure_;
  std::array<Slot, transport_slots> slots_;
};

}  // namespace meshckpt::internal
