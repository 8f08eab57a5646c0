#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/logger.hpp"
#include "comm/channel.hpp"
#include "comm/settings.hpp"
#include "geometry/mesh_shape.hpp"
#include "meshckpt/mesh.hpp"

namespace meshckpt::internal {

class NcclLinks;
class RankDevice;
struct Listing;
struct SavePlan;

/// For how many ranks one rank lists the blobs of a save. A power of two.
inline constexpr int default_ranks_per_lister = 4096;

/// What later layers keep from one call on a mesh to the next. Each is null until its layer first needs it.
struct KeptWithMesh {
  /// Streams and pinned buffers.
  std::shared_ptr<RankDevice> device;
  /// The NCCL communicator and its scratch memory.
  std::shared_ptr<NcclLinks> nccl_links;
  /// Of the latest save that belongs to no `Checkpointer`.
  std::shared_ptr<const SavePlan> save_plan;
  /// Of the latest `Reader` that the ranks opened together, until a restore has used it.
  std::weak_ptr<const Listing> listing;
  /// The local steps that a restore has on offer, by their paths.
  std::map<std::filesystem::path, std::shared_ptr<const Listing>> offered_listings;
  /// The tensors whose twins have been seen to differ, and how often twins have been compared. Equal on all ranks.
  std::set<std::string> false_replicas;
  std::uint64_t twin_comparisons = 0;
};

/// Until the ranks have met, each can only go by its own environment. Only rank 0's is an error if it is bad.
[[nodiscard]] Seconds deadline_to_meet(Seconds given);

/// What the copies of one `Mesh` share. For the caller's thread, but for the const functions and `watchdog`.
class MeshContext {
 public:
  /// Collective, as `make_group` may be.
  MeshContext(int rank, const std::function<std::unique_ptr<Group>()>& make_group, const std::vector<Axis>& axes,
              MeshOptions options);

  /// Collective. What `Mesh`'s constructor does for a communicator.
  [[nodiscard]] static Mesh mesh_over(Group& parent, const std::vector<Axis>& axes, MeshOptions options = {});
  [[nodiscard]] static MeshContext& of(const Mesh& mesh) { return *mesh.context_; }

  [[nodiscard]] int rank() const noexcept { return channel_->rank(); }
  [[nodiscard]] const Group& group() const noexcept { return channel_->group(); }
  [[nodiscard]] const MeshShape& shape() const noexcept { return *shape_; }
  [[nodiscard]] const MeshOptions& options() const noexcept { return options_; }
  /// That of rank 0.
  [[nodiscard]] const Environment& environment() const noexcept { return environment_; }
  /// Those that hold for the whole mesh.
  [[nodiscard]] const std::map<std::string, Setting>& settings() const noexcept { return settings_; }
  [[nodiscard]] const Logger& log() const noexcept { return log_; }
  /// One like it, which can drop the callback by itself.
  [[nodiscard]] Logger new_logger() const;
  [[nodiscard]] Watchdog& watchdog() noexcept { return *watchdog_; }

  /// The channel of the caller's thread. Throws if its engine has ended.
  [[nodiscard]] Channel& channel();
  /// Collective. A channel whose calls need no order with those of any other.
  [[nodiscard]] std::unique_ptr<Channel> new_channel();

  /// Collective the first time. For every rank, the lowest rank on its node.
  [[nodiscard]] const std::vector<int>& nodes();
  /// For tests, which so spread the ranks of one machine over hosts.
  void pretend_nodes(std::vector<int> nodes) { nodes_ = std::move(nodes); }

  [[nodiscard]] int ranks_per_lister() const noexcept { return ranks_per_lister_; }
  /// For tests, which so act as a large job.
  void set_ranks_per_lister(int ranks) noexcept { ranks_per_lister_ = ranks; }

  /// From now on the ranks may let go of this mesh at different times, so its end must wait for none of them.
  void expect_uneven_end() noexcept { ends_unevenly_ = true; }
  [[nodiscard]] bool ends_unevenly() const noexcept { return ends_unevenly_; }

  [[nodiscard]] KeptWithMesh& kept() noexcept { return kept_; }

 private:
  void take_settings();

  MeshOptions options_;
  Environment environment_;
  std::map<std::string, Setting> settings_;
  Logger log_;
  std::shared_ptr<Watchdog> watchdog_;
  std::unique_ptr<Channel> channel_;
  std::optional<MeshShape> shape_;
  std::vector<int> nodes_;
  int ranks_per_lister_ = default_ranks_per_lister;
  bool ends_unevenly_ = false;
  /// Last, so that it ends while the channel still works.
  KeptWithMesh kept_;
};

}  // namespace meshckpt::internal
