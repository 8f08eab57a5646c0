#include "bench/workload/workload.hpp"

#include <algorithm>
#include <cstring>
#include <functional>
#include <stdexcept>

#include "base/hash.hpp"
#include "base/numbers.hpp"
#include "bench/meters/world.hpp"

namespace meshckpt::bench {
namespace {

constexpr const char* mesh_axis = "ranks";

std::vector<Shard> shards_of(const Mesh& mesh, const Model& model, const std::string& layout_name) {
  // Shards do not touch, as they would not in a real job.
  constexpr std::int64_t gap = 64;
  std::vector<Shard> shards;
  std::int64_t offset = 0;
  for (const ModelTensor& tensor : model) {
    std::vector<std::vector<std::string>> dimensions(tensor.shape.size());
    if (const auto split = tensor.split_dimension(layout_name)) dimensions[*split] = {mesh_axis};
    const Layout layout(dimensions);
    shards.push_back({&tensor, layout, mesh.local_box(tensor.shape, layout), offset});
    offset += internal::round_up(shards.back().bytes(), gap) + gap;
  }
  return shards;
}

using SlabVisitor = std::function<void(std::int64_t offset, std::span<const std::byte> expected)>;

/// Gives `visit` the shard's elements, a few rows at a time.
void for_each_slab(const Shard& shard, const SlabVisitor& visit) {
  if (shard.box.empty()) return;
  const bool is_matrix = shard.box.shape.size() == 2;
  const std::int64_t rows = is_matrix ? shard.box.shape[0] : 1;
  const std::int64_t first_row = is_matrix ? shard.box.start[0] : 0;
  const std::int64_t columns = shard.box.shape.back();
  const std::int64_t slab_rows = internal::ceil_div(64 * internal::kib, columns);
  const auto seed = static_cast<std::uint32_t>(internal::checksum(shard.tensor->name));
  std::vector<std::uint16_t> slab;
  for (std::int64_t row = 0; row < rows; row += slab_rows) {
    slab.resize(std::min(slab_rows, rows - row) * columns);
    for (std::int64_t within = 0; within * columns < std::ssize(slab); ++within) {
      const std::int64_t first = (first_row + row + within) * shard.tensor->shape.back() + shard.box.start.back();
      std::uint16_t* const out = &slab[within * columns];
      for (std::int64_t column = 0; column < columns; ++column) {
        out[column] =
            static_cast<std::uint16_t>((static_cast<std::uint32_t>(first + column) * 2654435761U + seed) >> 16);
      }
    }
    visit(shard.offset + row * columns * bfloat16_bytes, std::as_bytes(std::span(slab)));
  }
}

}  // namespace

Mesh make_mesh(MPI_Comm comm) {
  return {comm, {{mesh_axis, -1}}};
}

Mesh make_reading_mesh() {
  MPI_Comm shifted = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, 0, rank_to_read_for(), &shifted);
  Mesh mesh(shifted, {{mesh_axis, -1}});
  MPI_Comm_free(&shifted);
  return mesh;
}

Workload::Workload(const Options& options, const std::optional<Mesh>& survivors) : model_(make_model(options.model)) {
  const Mesh mesh = make_mesh();
  // The raw baselines round a rank's share up, and align it.
  std::int64_t bytes = total_bytes(model_) / mesh.size() + 2 * internal::mib;
  const Mesh reading_mesh = make_reading_mesh();
  for (const std::string& layout : options.save_layouts) {
    shards_[layout] = shards_of(mesh, model_, layout);
    if (survivors) shards_[after_loss(layout)] = shards_of(*survivors, model_, layout);
  }
  for (const std::string& layout : options.restore_layouts)
    shards_[as_read(layout)] = shards_of(reading_mesh, model_, layout);
  for (const auto& [layout, shards] : shards_) bytes = std::max(bytes, shards.back().offset + shards.back().bytes());
  memory_ = allocate_state(mesh, options, bytes);
}

std::int64_t Workload::own_bytes(const std::string& layout) const {
  std::int64_t bytes = 0;
  for (const Shard& shard : shards(layout)) bytes += shard.bytes();
  return bytes;
}

State Workload::state(const Mesh& mesh, const std::string& layout, double unfrozen_share) {
  auto unfrozen_room = static_cast<std::int64_t>(unfrozen_share * static_cast<double>(total_bytes(model_)));
  State state(mesh);
  for (const Shard& shard : shards(layout)) {
    const Tensor tensor = Tensor::sharded(DType::bfloat16, memory_->buffer(shard.offset, shard.bytes()),
                                          shard.tensor->shape, shard.layout);
    const bool is_frozen = shard.tensor->bytes() > unfrozen_room;
    if (!is_frozen) unfrozen_room -= shard.tensor->bytes();
    state.add(shard.tensor->name, is_frozen ? tensor.frozen() : tensor);
  }
  return state;
}

void Workload::fill(const std::string& layout) {
  if (held_layout_ == layout) return;
  for (const Shard& shard : shards(layout)) {
    for_each_slab(shard, [&](std::int64_t offset, auto expected) { memory_->store(offset, expected); });
  }
  held_layout_ = layout;
}

void Workload::poison() {
  held_layout_.clear();
  memory_->poison();
}

void Workload::check(const std::string& layout) {
  std::vector<std::byte> found;
  for (const Shard& shard : shards(layout)) {
    for_each_slab(shard, [&](std::int64_t offset, std::span<const std::byte> expected) {
      found.resize(expected.size());
      memory_->load(offset, found);
      if (std::memcmp(found.data(), expected.data(), found.size()) != 0) {
        throw std::runtime_error(shard.tensor->name + " was restored with the wrong bytes");
      }
    });
  }
  held_layout_ = layout;
}

std::span<std::byte> Workload::scratch() {
  held_layout_.clear();
  return memory_->host_bytes();
}

}  // namespace meshckpt::bench
