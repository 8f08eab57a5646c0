#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "device/copier.hpp"
#include "exchange/nccl/nccl_links.hpp"
#include "exchange/transport/device_setup.hpp"
#include "exchange/transport/held_memory.hpp"
#include "exchange/transport/transport.hpp"

namespace meshckpt::internal {

/// For rounds whose fragments are all in device memory: they are packed there, cross with NCCL, and a chunk crosses the
/// bus once, to or from pinned memory. A round without links needs neither NCCL nor device scratch.
///
/// Packing and NCCL run on the links' stream, and write to scratch memory only. Copies into the caller's memory or the
/// host's run on the copier's stream, and are queued only once NCCL has ended. So a stuck transfer holds up nothing
/// that must be waited for, and changes nothing if it ends after the call has failed.
///
/// With one hardware queue, whatever is queued after a transfer waits for it, on any stream. So one round's transfer is
/// in flight at a time, and nothing is queued behind it.
class NcclTransport final : public Transport {
 public:
  [[nodiscard]] static NcclNeeds needs_of(std::span<const Round* const> rounds, std::vector<const Gpu*> gpus);

  /// `links` is open for `rounds`, or null on all ranks if NCCL carries nothing.
  NcclTransport(Channel& channel, const Plan& plan, const HeldMemory& held_memory, std::span<const Round* const> rounds,
                NcclLinks* links, Copier& copier, FirstFailure& failure);
  ~NcclTransport() override;
  NcclTransport(const NcclTransport&) = delete;
  NcclTransport& operator=(const NcclTransport&) = delete;

  void begin() override;
  void end() override;
  [[nodiscard]] bool has_room_for(const Round& /*round*/) const override { return started_ - finished_ < device_slots; }
  void start_gather(const Round& round, std::byte* chunk, bool is_kept) override;
  void finish_gather() override;
  void start_scatter(const Round& round, std::byte* chunk) override;
  void finish_scatter() override;

 private:
  struct Slot {
    const Round* round = nullptr;
    std::byte* host_chunk = nullptr;
    /// Whether `host_chunk` is the sink's.
    bool is_kept = false;
    /// Null if no other rank has a part in the chunk.
    std::byte* device_chunk = nullptr;
    std::vector<NcclMessage> with_holders;
    std::vector<NcclMessage> with_owners;
    Copier::Ticket copies;
  };
  /// What goes to NCCL in one launch.
  struct Group {
    std::vector<NcclMessage> sends = {};
    std::vector<NcclMessage> receives = {};
  };
  /// From the launch until the arrivals are queued for unpacking.
  struct Transfer {
    Slot* slot = nullptr;
    /// On the links' stream.
    CopyStream::Ticket end = 0;
    void (NcclTransport::*unpack)(Slot&) = nullptr;
  };

  Slot& begin_round(const Round& round, std::byte* chunk, bool is_kept);
  void launch(Slot& slot, std::span<const Group> groups, decltype(Transfer::unpack) unpack);
  [[nodiscard]] bool has_arrived();
  /// Waits for the transfer in flight, if there is one, and queues its unpacking. Breaks down if a peer has failed.
  void land();
  void assemble_chunk(Slot& slot);
  void deliver(Slot& slot);
  template <class Visit>
  void for_each_fragment(std::span<const Link> links, std::span<const NcclMessage> messages, Visit visit) const;
  /// Runs `work` unless the transport has broken down, which it does if `work` throws.
  template <class Work>
  void attempt(Work work);
  void break_down();

  Channel& channel_;
  const Plan& plan_;
  const HeldMemory& held_memory_;
  NcclLinks* links_;
  Copier& copier_;
  FirstFailure& failure_;
  NcclNeeds needs_;
  std::optional<PeerAlarm> alarm_;
  bool is_broken_ = false;
  std::array<Slot, device_slots> slots_;
  std::optional<Transfer> transfer_;
  /// Counts of rounds.
  std::size_t started_ = 0;
  std::size_t finished_ = 0;
};

}  // namespace meshckpt::internal
