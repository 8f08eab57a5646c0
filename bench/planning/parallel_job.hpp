#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "bench/workload/model.hpp"
#include "geometry/region.hpp"
#include "plan/catalog.hpp"

namespace meshckpt::bench {

/// Who holds what in a Megatron-style job. Ranks count through the tensor axis, then data, then pipeline.
///
/// Weights are bfloat16, split along the tensor axis and replicated along data. The optimizer keeps three float32
/// copies of each. It lays a rank's weights end to end, and gives each rank along data an equal flat range of them.
class ParallelJob {
 public:
  /// Throws if the ranks do not fit the mesh.
  ParallelJob(const ModelOptions& model, const PlanOptions& options);

  [[nodiscard]] int ranks() const { return stages_ * stage_ranks(); }
  [[nodiscard]] int stages() const { return stages_; }
  [[nodiscard]] int stage_ranks() const { return tensor_ranks_ * data_ranks_; }
  /// "8 × 16 × 128": tensor, pipeline, data.
  [[nodiscard]] std::string mesh_text() const;

  /// The tensors of which `rank` holds something.
  [[nodiscard]] internal::Catalog catalog_of(int rank) const;
  /// `tensor` counts in the order of the names, as in the catalog of all ranks.
  [[nodiscard]] std::vector<internal::Region> regions(std::uint32_t tensor, int rank) const;

 private:
  struct Entry {
    std::string name;
    Shape shape;
    bool is_weight = true;
    int stage = 0;
    /// These two are by position along the tensor axis: the shard, and where it begins among that rank's weights.
    std::vector<Box> shards = {};
    std::vector<std::int64_t> flat_begins = {};
  };

  void choose_mesh(const std::string& model, const PlanOptions& options);
  void add_tensor(const ModelTensor& tensor, int stage);

  int tensor_ranks_ = 1;
  int stages_ = 1;
  int data_ranks_ = 1;
  std::vector<Entry> entries_;
  /// By stage, then by position along the tensor axis: the elements of all weights.
  std::vector<std::vector<std::int64_t>> flat_sizes_;
};

}  // namespace meshckpt::bench
