#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "comm/mesh_context.hpp"
#include "device/copier.hpp"
#include "exchange/chunk_ends.hpp"
#include "exchange/progress_meter.hpp"
#include "exchange/transport/buffer_ring.hpp"
#include "exchange/transport/held_memory.hpp"
#include "exchange/transport/transport.hpp"
#include "meshckpt/report.hpp"

namespace meshckpt::internal {

/// Some rounds of a plan. Those that link ranks are in its order.
using RoundList = std::vector<const Round*>;

[[nodiscard]] RoundList list_rounds(std::span<const Round> rounds);
[[nodiscard]] std::int64_t owned_bytes(const RoundList& rounds);

/// Runs rounds once. Each is two stages, the transport's and the storage's, and both work on as many rounds at a time
/// as bounded buffers allow. All that it is given must outlive it.
class Exchange {
 public:
  struct Setup {
    MeshContext& mesh;
    Channel& channel;
    const Plan& plan;
    const HeldMemory& held_memory;
    RoundList rounds;
    /// Gets the bytes sent, the transport, its device memory, and the seconds of "exchange".
    Report& report;
    ProgressMeter* meter = nullptr;
    /// On a thread of our own. `held_memory` is all in host memory, and neither CUDA nor NCCL is called.
    bool in_background = false;
  };

  /// Collective. Takes the buffers, and throws on all ranks if one cannot.
  explicit Exchange(Setup setup);

  /// Collective. The ranks go on to the end whatever fails, and return this rank's first
  /// failure for the caller to agree on. A chunk for which the sink names a destination is whole only at the end.
  [[nodiscard]] std::optional<Error> gather(ChunkSink& sink);
  [[nodiscard]] std::optional<Error> scatter(ChunkSupplier& supplier);

  [[nodiscard]] Copier& copier() noexcept { return *copier_; }

 private:
  /// A round that has begun and not yet ended.
  struct Active {
    const Round* round = nullptr;
    std::byte* chunk = nullptr;
    Job storage = {};

    [[nodiscard]] std::span<std::byte> bytes() const { return {chunk, static_cast<std::size_t>(round->chunk_bytes)}; }
  };

  void open_nccl();
  void take_buffers();
  void name_transport();
  [[nodiscard]] bool stays_on_device(const Round& round) const;
  [[nodiscard]] Transport& transport_for(const Round& round);
  [[nodiscard]] bool can_start(const Round& round, const Active* latest_in_transport);
  [[nodiscard]] bool try_to_begin(const Round& round, std::byte* destination);
  void await_storage(const Active& active);
  void end_oldest(std::span<const Link> sent);
  void meet_before(const Round* round, ChunkSink& sink);

  Setup setup_;
  FirstFailure failure_;
  std::unique_ptr<Copier> copier_;
  /// By unit, whether NCCL carries its links. Empty if NCCL carries none.
  std::vector<bool> nccl_units_;
  /// For the chunks that are not in the caller's memory as they are stored.
  BufferRing chunks_;
  std::unique_ptr<Transport> mpi_;
  std::unique_ptr<Transport> nccl_;
  /// Oldest first. Last, so that the jobs end before their memory does.
  std::deque<Active> active_;
};

}  // namespace meshckpt::internal
