#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "bench/workload/model.hpp"
#include "bench/workload/state_memory.hpp"
#include "meshckpt/state.hpp"

namespace meshckpt::bench {

/// Collective. All ranks along one axis. A mesh keeps its last plan and its buffers, so each case takes its own.
[[nodiscard]] Mesh make_mesh(MPI_Comm comm = MPI_COMM_WORLD);
/// The same, with each rank in the place of its `rank_to_read_for`, and the name of a layout on such a mesh.
[[nodiscard]] Mesh make_reading_mesh();
[[nodiscard]] inline std::string as_read(const std::string& layout) {
  return layout + ", as read";
}

/// The name of a layout on the mesh of the ranks that outlive a host.
[[nodiscard]] inline std::string after_loss(const std::string& layout) {
  return layout + ", after the loss";
}

/// This rank's part of one tensor.
struct Shard {
  const ModelTensor* tensor = nullptr;
  Layout layout;
  Box box;
  /// In the state's memory.
  std::int64_t offset = 0;

  [[nodiscard]] std::int64_t bytes() const { return box.size() * bfloat16_bytes; }
};

/// A model in this rank's memory, in one layout at a time. Every element is a hash of its tensor and its global index.
class Workload {
 public:
  /// Collective.
  explicit Workload(const Options& options, const std::optional<Mesh>& survivors = {});

  [[nodiscard]] const Model& model() const { return model_; }
  [[nodiscard]] const std::vector<Shard>& shards(const std::string& layout) const { return shards_.at(layout); }
  [[nodiscard]] std::int64_t own_bytes(const std::string& layout) const;
  [[nodiscard]] StateMemory& memory() { return *memory_; }

  /// Marks tensors as frozen, so as to leave at most `unfrozen_share` of the bytes.
  [[nodiscard]] State state(const Mesh& mesh, const std::string& layout, double unfrozen_share = 1);

  void fill(const std::string& layout);
  void poison();
  /// Throws unless the memory holds what `fill` would put there.
  void check(const std::string& layout);
  /// For a baseline to overwrite.
  [[nodiscard]] std::span<std::byte> scratch();

 private:
  Model model_;
  std::map<std::string, std::vector<Shard>> shards_;
  std::unique_ptr<StateMemory> memory_;
  std::string held_layout_;
};

}  // namespace meshckpt::bench
