#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <thread>
#include <vector>

#include "comm/mesh_context.hpp"
#include "device/copy_stream.hpp"
#include "device/nccl.hpp"
#include "exchange/nccl/peer_alarm.hpp"

namespace meshckpt::internal {

/// What one exchange asks of NCCL on this rank.
struct NcclNeeds {
  /// Null if this rank holds no device tensor.
  const Gpu* gpu = nullptr;
  /// Ranks of the mesh.
  std::set<int> peers;
  std::int64_t scratch_bytes = 0;
  /// Equal on all ranks: whether some units are left to MPI, and out of the above, for having too many peers.
  bool leaves_units_out = false;
};

/// A mesh's NCCL communicator, its connections and its scratch memory. Each costs device memory and may wait for the
/// whole device, so they are made late and kept. For the caller's thread.
class NcclLinks {
 public:
  explicit NcclLinks(MeshContext& mesh);
  ~NcclLinks();
  NcclLinks(const NcclLinks&) = delete;
  NcclLinks& operator=(const NcclLinks&) = delete;

  [[nodiscard]] static NcclLinks& of(MeshContext& mesh);

  /// Collective. Returns, on all ranks alike, whether NCCL serves. If so, the job's own work has ended on all devices
  /// that take part, and each rank is connected to its peers, so that no later launch waits for another rank.
  [[nodiscard]] bool open(const NcclNeeds& needs);

  /// These are for a rank with peers, after `open`. Groups run on the stream of `packer`.
  [[nodiscard]] std::byte* scratch() const;
  [[nodiscard]] CopyStream& packer() const;
  /// Puts one group on that stream. The peers are ranks of the mesh. Returns false if `alarm` rang first.
  [[nodiscard]] bool launch(std::vector<NcclMessage> sends, std::vector<NcclMessage> receives, PeerAlarm& alarm);
  /// Throws an asynchronous error.
  void check() const;
  /// Collective, after a failure on any rank: ends what is in flight. The next `open` starts afresh.
  void give_up() noexcept;

 private:
  enum class Obstacle : std::int64_t;
  struct Resources;

  [[nodiscard]] Obstacle own_obstacle(const NcclNeeds& needs) const;
  [[nodiscard]] bool serves_as_it_is(const NcclNeeds& needs) const;
  bool decline(Obstacle obstacle, bool is_required);
  [[nodiscard]] bool make_communicator(const NcclNeeds& needs);
  void join(const Gpu* gpu, const std::vector<int>& members);
  void borrow_communicator(const NcclNeeds& needs);
  void reserve_scratch(const NcclNeeds& needs);
  void connect(const std::set<int>& peers);
  void watched(std::string_view name, const std::set<int>& peers, const std::function<bool(PeerAlarm&)>& work);
  [[nodiscard]] std::size_t peers_with(const NcclNeeds& needs) const;
  void release() noexcept;

  MeshContext& mesh_;
  const DeviceOptions& options_;
  std::unique_ptr<Resources> resources_;
  bool has_failed_ = false;
  std::set<Obstacle> reported_;
  std::thread::id thread_;
  std::optional<BeforeFinalize> release_;
};

}  // namespace meshckpt::internal
