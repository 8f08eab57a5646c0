#include "bench/planning/parallel_job.hpp"

#include <algorithm>
#include <map>

#include "base/numbers.hpp"
#include "geometry/mesh_shape.hpp"
#include "geometry/shape.hpp"

namespace meshckpt::bench {

ParallelJob::ParallelJob(const ModelOptions& model_options, const PlanOptions& options) {
  choose_mesh(model_options.name, options);
  const Model model = make_model(model_options);
  const int layers = model.back().layer + 1;
  if (layers < stages_) internal::fail(ErrorCode::invalid_argument, "{} layers cannot fill {} stages", layers, stages_);
  flat_sizes_.assign(stages_, std::vector<std::int64_t>(tensor_ranks_));
  for (const ModelTensor& tensor : model) add_tensor(tensor, tensor.layer * stages_ / layers);
  std::sort(entries_.begin(), entries_.end(), [](const Entry& a, const Entry& b) { return a.name < b.name; });
}

void ParallelJob::choose_mesh(const std::string& model, const PlanOptions& options) {
  const std::map<std::string, PlanOptions> usual_meshes = {
      {"llama-8b", {.ranks = 64, .tensor_parallel = 2, .pipeline_parallel = 2}},
      {"llama-70b", {.ranks = 1024, .tensor_parallel = 8, .pipeline_parallel = 4}},
      {"llama-405b", {.ranks = 16384, .tensor_parallel = 8, .pipeline_parallel = 16}},
  };
  const PlanOptions& usual = usual_meshes.at(usual_meshes.contains(model) ? model : "llama-8b");
  const int all = options.ranks > 0 ? options.ranks : usual.ranks;
  tensor_ranks_ = options.tensor_parallel > 0 ? options.tensor_parallel : usual.tensor_parallel;
  stages_ = options.pipeline_parallel > 0 ? options.pipeline_parallel : usual.pipeline_parallel;
  data_ranks_ = all / tensor_ranks_ / stages_;
  if (data_ranks_ == 0 || ranks() != all) {
    internal::fail(ErrorCode::invalid_argument, "--ranks {} is not a multiple of --tensor {} times --pipeline {}", all,
                   tensor_ranks_, stages_);
  }
}

void ParallelJob::add_tensor(const ModelTensor& tensor, int stage) {
  std::vector<std::vector<std::string>> dimensions(tensor.shape.size());
  if (tensor.tp_dimension) dimensions[*tensor.tp_dimension] = {"tensor"};
  const internal::MeshShape mesh({{"tensor", -1}}, tensor_ranks_);
  Entry entry{.name = "model/" + tensor.name, .shape = tensor.shape, .stage = stage};
  for (int position = 0; position < tensor_ranks_; ++position) {
    entry.shards.push_back(mesh.local_box(tensor.shape, Layout(dimensions), position));
    entry.flat_begins.push_back(flat_sizes_[stage][position]);
    flat_sizes_[stage][position] += entry.shards.back().size();
  }
  entries_.push_back(entry);
  entry.is_weight = false;
  for (const char* slot : {"master", "exp_avg", "exp_avg_sq"}) {
    entry.name = "optimizer/" + tensor.name + "/" + slot;
    entries_.push_back(entry);
  }
}

std::string ParallelJob::mesh_text() const {
  return fmt::format("{} × {} × {}", tensor_ranks_, stages_, data_ranks_);
}

internal::Catalog ParallelJob::catalog_of(int rank) const {
  internal::Catalog catalog;
  for (std::uint32_t tensor = 0; tensor < entries_.size(); ++tensor) {
    if (regions(tensor, rank).empty()) continue;
    const Entry& entry = entries_[tensor];
    const DType dtype = entry.is_weight ? DType::bfloat16 : DType::float32;
    catalog.push_back({entry.name, dtype, dtype, entry.shape, false, {}, internal::RankSet(rank, rank + 1), false});
  }
  return catalog;
}

std::vector<internal::Region> ParallelJob::regions(std::uint32_t tensor, int rank) const {
  const Entry& entry = entries_[tensor];
  if (rank / stage_ranks() != entry.stage) return {};
  const int position = rank % tensor_ranks_;
  const Box& shard = entry.shards[position];
  if (shard.empty()) return {};
  if (entry.is_weight) return {internal::Region::of(shard)};

  const std::int64_t range = internal::ceil_div(flat_sizes_[entry.stage][position], data_ranks_);
  const std::int64_t begin = rank % stage_ranks() / tensor_ranks_ * range - entry.flat_begins[position];
  if (begin >= shard.size() || begin + range <= 0) return {};
  std::vector<internal::Region> held;
  for (Box& box : internal::boxes_of_flat_range(shard.shape, std::max<std::int64_t>(begin, 0),
                                                std::min(begin + range, shard.size()))) {
    for (std::size_t d = 0; d < box.start.size(); ++d) box.start[d] += shard.start[d];
    held.push_back(internal::Region::of(box));
  }
  return held;
}

}  // namespace meshckpt::bench
