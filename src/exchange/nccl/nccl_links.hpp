#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "comm/mesh_context.hpp"
#include "device/copy_stream.hpp"
#include "device/nccl.hpp"
#include "exchange/nccl/obstacle.hpp"
#include "exchange/nccl/peer_alarm.hpp"

namespace meshckpt::internal {

/// What one exchange asks of NCCL on this rank.
struct NcclNeeds {
  /// Those that hold this rank's tensors.
  std::vector<const Gpu*> gpus;
  /// Ranks of the mesh.
  std::set<int> peers;
  std::int64_t scratch_bytes = 0;
  std::int64_t exchanged_bytes = 0;
  /// Equal on all ranks: whether some units are left to MPI, and out of the above, for having too many peers.
  bool leaves_units_out = false;

  [[nodiscard]] const Gpu* gpu() const { return gpus.size() == 1 ? gpus.front() : nullptr; }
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
  /// What the mesh holds on this rank's GPU. It makes nothing.
  [[nodiscard]] static std::int64_t device_bytes_of(MeshContext& mesh);

  /// Collective. Returns, on all ranks alike, why NCCL does not serve. If it does, the job's own work has ended on all
  /// devices, and each rank is connected to its peers, so that no later launch waits for another rank.
  [[nodiscard]] std::optional<std::string> open(const NcclNeeds& needs);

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
  struct Resources;

  [[nodiscard]] Obstacle own_obstacle(const NcclNeeds& needs) const;
  [[nodiscard]] bool serves_as_it_is(const NcclNeeds& needs) const;
  [[nodiscard]] std::string reason_of(Obstacle obstacle) const;
  std::string decline(Obstacle obstacle);
  [[nodiscard]] bool devices_fall_idle();
  [[nodiscard]] Obstacle start(const NcclNeeds& needs, bool must_renew, bool is_lent);
  [[nodiscard]] bool make_communicator(const NcclNeeds& needs);
  void join(const Gpu* gpu, const std::vector<int>& members);
  void borrow_communicator(const NcclNeeds& needs);
  void reserve_scratch(const NcclNeeds& needs);
  void connect(const std::set<int>& peers);
  void watched(std::string_view name, const std::set<int>& peers, const std::function<bool(PeerAlarm&)>& work);
  void await(const std::function<bool()>& has_ended);
  [[nodiscard]] std::size_t peers_with(const NcclNeeds& needs) const;
  void release() noexcept;

  MeshContext& mesh_;
  const DeviceOptions& options_;
  std::unique_ptr<Resources> resources_;
  bool has_failed_ = false;
  /// Equal on all ranks: whether any has the transport `nccl`; and what kept NCCL from starting, which is not retried.
  bool is_required_ = false;
  std::optional<Error> failure_to_start_;
  std::set<Obstacle> reported_;
  std::thread::id thread_;
  std::unique_ptr<BeforeEnd> release_;
};

}  // namespace meshckpt::internal
