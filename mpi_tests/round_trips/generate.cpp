// Every choice shrinks towards its first option, so each list puts the simplest first.

#include <rapidcheck.h>

#include <algorithm>
#include <set>
#include <utility>

#include "geometry/cast.hpp"
#include "geometry/mesh_shape.hpp"
#include "geometry/shape.hpp"
#include "harness/tensors.hpp"
#include "round_trips/scenario.hpp"

namespace meshckpt::test {
namespace {

using internal::MeshShape;

/// Both ends included.
std::int64_t pick(std::int64_t low, std::int64_t high) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(low, high + 1));
}

bool one_in(int chances) {
  return pick(1, chances) == chances;
}

template <class T>
T pick_from(const std::vector<T>& options) {
  return options[pick(0, std::ssize(options) - 1)];
}

Job generate_job(int most_ranks) {
  Job job;
  job.ranks = one_in(4) ? static_cast<int>(pick(1, most_ranks)) : most_ranks;
  int left = job.ranks;
  for (const char* name : {"a", "b"}) {
    const auto size = static_cast<int>(pick(1, 3));
    if (left % size != 0 || (size == 1 && !one_in(3))) continue;
    job.axes.push_back({name, size});
    left /= size;
  }
  job.axes.push_back({"c", left});
  return job;
}

/// Tensors of a few KiB are packed into runs, so half are grown to tens of KiB.
Shape generate_shape(DType dtype) {
  Shape shape(pick(0, 4));
  for (std::int64_t& extent : shape) extent = one_in(30) ? 0 : pick(1, 7);
  if (shape.empty() || internal::element_count(shape) == 0 || !one_in(2)) return shape;
  const auto elements = pick(4000, 60000) / static_cast<std::int64_t>(size_of(dtype));
  while (internal::element_count(shape) < elements) {
    std::int64_t& extent = shape[pick(0, std::ssize(shape) - 1)];
    extent = extent * std::clamp<std::int64_t>(elements / internal::element_count(shape), 1, 9) + pick(1, 3);
  }
  return shape;
}

Arrangement generate_arrangement() {
  return {one_in(2) ? static_cast<Arrangement::Strides>(pick(0, 4)) : Arrangement::Strides::dense, one_in(8)};
}

/// Never names `spared`.
Layout generate_layout(const MeshShape& mesh, const Shape& shape, std::optional<std::size_t> spared) {
  std::vector<std::vector<std::string>> dimensions(shape.size());
  for (std::size_t axis = 0; axis < mesh.axes().size() && !shape.empty(); ++axis) {
    if (axis == spared || one_in(4)) continue;
    std::vector<std::string>& names = dimensions[pick(0, std::ssize(shape) - 1)];
    names.insert(names.begin() + pick(0, std::ssize(names)), mesh.axes()[axis].name);
  }
  return Layout(std::move(dimensions));
}

/// With `stage_axis`, only the ranks at one place along it add the tensor, as a pipeline stage does.
std::vector<Share> generate_shards(const MeshShape& mesh, const Shape& shape, std::optional<std::size_t> stage_axis) {
  const Layout layout = generate_layout(mesh, shape, stage_axis);
  const std::int64_t stage = stage_axis ? pick(0, mesh.axes()[*stage_axis].size - 1) : 0;
  std::vector<Share> shares(mesh.ranks());
  for (int rank = 0; rank < mesh.ranks(); ++rank) {
    if (stage_axis && mesh.coordinates(rank)[*stage_axis] != stage) continue;
    shares[rank] = {.form = Share::Form::sharded,
                    .boxes = {mesh.local_box(shape, layout, rank)},
                    .layout = layout,
                    .arrangement = generate_arrangement()};
  }
  return shares;
}

/// Each shard of a layout is cut at random places among the ranks along `axis`, as ZeRO does.
std::vector<Share> generate_flat_ranges(const MeshShape& mesh, const Shape& shape, std::size_t axis) {
  constexpr std::int64_t whole = 1000;
  const Layout layout = one_in(2) ? generate_layout(mesh, shape, axis) : Layout();
  std::vector<std::int64_t> cuts = {0, whole};
  for (int i = 1; i < mesh.axes()[axis].size; ++i) cuts.push_back(pick(0, whole));
  std::sort(cuts.begin(), cuts.end());

  std::vector<Share> shares;
  for (int rank = 0; rank < mesh.ranks(); ++rank) {
    const Box within = mesh.local_box(shape, layout, rank);
    const int place = mesh.coordinates(rank)[axis];
    shares.push_back({.form = Share::Form::flat_range,
                      .boxes = {within},
                      .begin = within.size() * cuts[place] / whole,
                      .end = within.size() * cuts[place + 1] / whole,
                      .arrangement = {.on_host = one_in(8)}});
  }
  return shares;
}

std::vector<Box> generate_partition(const Shape& shape) {
  std::vector<Box> cells = {Box::whole(shape)};
  for (std::int64_t cuts = shape.empty() ? 0 : pick(0, 8); cuts > 0; --cuts) {
    Box& cell = cells[pick(0, std::ssize(cells) - 1)];
    const std::int64_t d = pick(0, std::ssize(shape) - 1);
    Box rest = cell;
    cell.shape[d] = pick(0, cell.shape[d]);
    rest.start[d] += cell.shape[d];
    rest.shape[d] -= cell.shape[d];
    cells.push_back(rest);
  }
  return cells;
}

Box generate_box(const Shape& shape) {
  Box box;
  for (const std::int64_t extent : shape) {
    box.start.push_back(pick(0, extent / 2));
    box.shape.push_back(extent - box.start.back() - pick(0, extent / 2));
  }
  return box;
}

/// A save needs a partition, though a cell may have twins. A restore may ask for any boxes.
std::vector<Share> generate_pieces(int ranks, const Shape& shape, bool any_boxes) {
  std::vector<Box> boxes = generate_partition(shape);
  for (Box& box : boxes) {
    if (any_boxes) box = generate_box(shape);
  }
  std::vector<Share> shares(ranks);
  for (const Box& box : boxes) {
    const std::int64_t holder = pick(0, ranks - 1);
    for (int rank = 0; rank < ranks; ++rank) {
      if (rank == holder || one_in(4)) shares[rank].boxes.push_back(box);
    }
  }
  for (Share& share : shares) {
    if (!share.boxes.empty() || one_in(2)) share.form = Share::Form::pieces;
    share.arrangement = generate_arrangement();
  }
  return shares;
}

std::vector<Share> generate_shares(const Job& job, const Shape& shape, bool restoring) {
  const MeshShape mesh(job.axes, job.ranks);
  const auto axis = static_cast<std::size_t>(pick(0, std::ssize(job.axes) - 1));
  const std::int64_t kind = pick(0, 6);
  if (kind < 3) return generate_shards(mesh, shape, std::nullopt);
  if (kind == 3) return generate_shards(mesh, shape, axis);
  if (kind == 4) return generate_flat_ranges(mesh, shape, axis);
  return generate_pieces(job.ranks, shape, restoring && kind == 6);
}

TensorScenario generate_tensor(const Scenario& scenario, std::string name) {
  const Validation validation = scenario.restore_options.validation;
  const bool may_cast =
      validation == Validation::exact_up_to_dtype || validation == Validation::contains_state_up_to_dtype;
  const bool may_skip =
      validation == Validation::contains_state || validation == Validation::contains_state_up_to_dtype;

  const bool narrowed = one_in(6);
  const DType dtype = narrowed ? DType::float32 : pick_from(all_dtypes());
  const DType stored_dtype = narrowed ? DType::bfloat16 : dtype;
  const DType wanted = may_cast && one_in(2) ? pick_from(all_dtypes()) : pick_from<DType>({dtype, stored_dtype});
  const Shape shape = generate_shape(stored_dtype);
  Holding saved = {dtype, generate_shares(scenario.saving, shape, false)};
  Holding restored = {internal::can_cast(stored_dtype, wanted) ? wanted : dtype,
                      may_skip && one_in(3) ? std::vector<Share>(scenario.restoring.ranks)
                                            : generate_shares(scenario.restoring, shape, true)};
  return {std::move(name), shape, stored_dtype, std::move(saved), std::move(restored)};
}

SaveOptions generate_save_options(Writer writer) {
  SaveOptions options{.writer = writer, .check_replicas = one_in(3)};
  options.storage.block_bytes = pick_from<std::int64_t>({4096, 64, 256, 1024, 8192, 16384, 1 << 20});
  options.storage.transfer_bytes = pick_from<std::int64_t>({8 << 20, 4096, 8192, 10000, 32768});
  options.storage.alignment = pick_from<std::int64_t>({4096, 4096, 16384});
  options.storage.part_files = pick_from<int>({1, 1, 1, 2, 3});
  options.storage.writers_per_node = pick_from<int>({0, 0, 0, 1, 2});
  return options;
}

RestoreOptions generate_restore_options(const Job& job) {
  RestoreOptions options;
  options.validation = static_cast<Validation>(pick(0, 3));
  options.readers = pick_from<Readers>({Readers::shared, Readers::shared, Readers::first_group, Readers::every_group});
  if (options.readers == Readers::first_group || (options.readers == Readers::every_group && one_in(2))) {
    options.replica_axis = pick_from(job.axes).name;
  }
  return options;
}

}  // namespace

Scenario generate_scenario(int ranks, Writer writer) {
  Scenario scenario;
  scenario.saving = generate_job(ranks);
  scenario.restoring = generate_job(ranks);
  scenario.save_options = generate_save_options(writer);
  scenario.restore_options = generate_restore_options(scenario.restoring);
  for (std::int64_t left = pick(1, 7); left > 0; --left) {
    const std::size_t number = scenario.tensors.size();
    scenario.tensors.push_back(
        generate_tensor(scenario, "layer" + std::to_string(number % 2) + "/t" + std::to_string(number)));
  }
  return scenario;
}

LocalWay generate_local_way(const Scenario& scenario) {
  LocalWay way{{}, {}, static_cast<int>(pick(1, 3)), one_in(2), one_in(3), one_in(2)};
  for (int rank = 0; rank < scenario.saving.ranks; ++rank) way.saving_hosts.push_back(static_cast<int>(pick(0, 3)));
  const std::set<int> used(way.saving_hosts.begin(), way.saving_hosts.end());
  // Mostly as many are lost as may be. The other ranks go to any host, new ones too.
  std::vector<int> left(used.begin(), used.end());
  for (auto lost = std::min<std::int64_t>(way.copies, std::ssize(left)) - (one_in(4) ? 0 : 1);
       lost > 0 && left.size() > 1; --lost) {
    left.erase(left.begin() + pick(0, std::ssize(left) - 1));
  }
  std::vector<int> others = left;
  others.insert(others.end(), {4, 5});
  for (int rank = 0; rank < scenario.restoring.ranks; ++rank) {
    const int host = rank < std::ssize(left) ? left[rank] : pick_from(others);
    way.restoring_hosts.insert(way.restoring_hosts.begin() + pick(0, rank), host);
  }
  return way;
}

}  // namespace meshckpt::test
