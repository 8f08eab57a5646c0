#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "blocking.hpp"
#include "comm/mesh_context.hpp"
#include "handles.hpp"
#include "options.hpp"

namespace meshckpt::python {
namespace {

using Dimensions = std::vector<std::vector<std::string>>;
using NamedSizes = std::vector<std::pair<std::string, int>>;

MeshOptions mesh_options(const nb::dict& given) {
  MeshOptions options = {.log_records = python_log()};
  Keywords keywords(given);
  keywords.read("deadline", options.deadline);
  keywords.read("device", options.device.device);
  keywords.choose("transport", options.device.transport, {"automatic", "nccl", "mpi"});
  keywords.read("scratch_bytes", options.device.scratch_bytes);
  keywords.read("max_nccl_peers", options.device.max_nccl_peers);
  keywords.read("min_nccl_bytes", options.device.min_nccl_bytes);
  keywords.finish();
  return options;
}

std::vector<Axis> axes_of(const NamedSizes& sizes) {
  std::vector<Axis> axes;
  for (const auto& [name, size] : sizes) axes.push_back({name, size});
  return axes;
}

void make_mesh_over_mpi(MeshHandle* self, MPI_Fint handle, const NamedSizes& sizes, const nb::dict& given) {
  MPI_Comm comm = MPI_Comm_f2c(handle);
  const MeshOptions options = mesh_options(given);
  int ranks = 1;
  if (comm != MPI_COMM_NULL) MPI_Comm_size(comm, &ranks);
  new (self) MeshHandle{blocking(ranks, [&] { return Owned<const Mesh>(new Mesh(comm, axes_of(sizes), options)); })};
}

void make_mesh(MeshHandle* self, const GroupHandle& over, const NamedSizes& sizes, const nb::dict& given) {
  const MeshOptions options = mesh_options(given);
  new (self) MeshHandle{blocking(over.group->size(), [&] {
    return Owned<const Mesh>(new Mesh(internal::MeshContext::mesh_over(*over.group, axes_of(sizes), options)));
  })};
}

NamedSizes axis_sizes(const MeshHandle& self) {
  NamedSizes sizes;
  for (const Axis& axis : self.mesh->axes()) sizes.emplace_back(axis.name, axis.size);
  return sizes;
}

void together(const MeshHandle& self, const std::string& action, nb::object work) {
  const Shared shared(std::move(work));
  blocking(self.mesh->size(), [&] { self.mesh->together(action, [&] { shared.with([](nb::handle it) { it(); }); }); });
}

template <class T, class Merge>
T merge_answers(const MeshHandle& self, T mine, Merge merge) {
  return blocking(self.mesh->size(), [&] {
    return internal::MeshContext::of(*self.mesh)
        .channel()
        .merge_all("compare the ranks' states", std::move(mine), merge);
  });
}

/// Each answer that is not empty, with the ranks that gave it.
nb::list distinct(const MeshHandle& self, const nb::bytes& mine) {
  using RanksByAnswer = std::map<Bytes, std::vector<int>>;
  RanksByAnswer own;
  if (mine.size() > 0) own[to_bytes(mine)] = {self.mesh->rank()};
  const RanksByAnswer all = merge_answers(self, std::move(own), [](RanksByAnswer& lower, const RanksByAnswer& higher) {
    for (const auto& [answer, ranks] : higher) std::ranges::copy(ranks, std::back_inserter(lower[answer]));
  });
  nb::list answers;
  for (const auto& [answer, ranks] : all) answers.append(nb::make_tuple(from_bytes(answer), ranks));
  return answers;
}

/// Of bytes that are equally many on all ranks.
nb::bytes exclusive_or(const MeshHandle& self, const nb::bytes& mine) {
  const auto all = merge_answers(self, to_bytes(mine), [](auto& lower, const auto& higher) {
    std::ranges::transform(lower, higher, lower.begin(), std::bit_xor());
  });
  return from_bytes(all);
}

/// For start-up. Returns rank 0's `text`, and this rank's position among those of its node.
std::pair<std::string, int> rendezvous(const MeshHandle& world, const std::string& text) {
  const Blocking scope(world.mesh->size());
  internal::MeshContext& mesh = internal::MeshContext::of(*world.mesh);
  std::string shared = mesh.channel().from_root("rendezvous", [&] { return text; });
  const std::vector<int>& nodes = mesh.nodes();
  return {std::move(shared),
          static_cast<int>(std::count(nodes.begin(), nodes.begin() + mesh.rank(), nodes[mesh.rank()]))};
}

void bind_geometry(nb::module_& module) {
  module.def("parse_layout", [](const std::string& text) { return Layout::parse(text).dimensions(); });
  module.def("format_layout", [](Dimensions dimensions) { return to_string(Layout(std::move(dimensions))); });
  module.def("parse_slice", [](const std::string& text, const Shape& shape_if_empty) {
    const Slice slice = Slice::parse(text, shape_if_empty);
    return nb::make_tuple(slice.full_shape, slice.box.start, slice.box.shape);
  });
  module.def("format_slice", [](const Shape& full_shape, const Shape& start, const Shape& shape) {
    return to_string(Slice{full_shape, {start, shape}});
  });
}

}  // namespace

void bind_mesh(nb::module_& module) {
  bind_geometry(module);
  module.def("world_handle", [] { return MPI_Comm_c2f(MPI_COMM_WORLD); });
  module.def("world_rank", [] {
    int rank = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return rank;
  });
  module.def("self_handle", [] { return MPI_Comm_c2f(MPI_COMM_SELF); });
  module.def("rendezvous", &rendezvous);
  nb::class_<MeshHandle>(module, "Mesh")
      .def("__init__", &make_mesh_over_mpi)
      .def("__init__", &make_mesh)
      .def("rank", [](const MeshHandle& self) { return self.mesh->rank(); })
      .def("size", [](const MeshHandle& self) { return self.mesh->size(); })
      .def("device", [](const MeshHandle& self) { return self.mesh->device(); })
      .def("settings", [](const MeshHandle& self) { return settings_fields(self.mesh->settings()); })
      .def("axes", &axis_sizes)
      .def("coordinates", [](const MeshHandle& self, int rank) { return self.mesh->coordinates(rank); })
      .def("coordinate", [](const MeshHandle& self, const std::string& axis) { return self.mesh->coordinate(axis); })
      .def("local_box",
           [](const MeshHandle& self, const Shape& shape, Dimensions dimensions, int rank) {
             const Box box = self.mesh->local_box(shape, Layout(std::move(dimensions)), rank);
             return std::pair(box.start, box.shape);
           })
      .def("replica_groups",
           [](const MeshHandle& self, Dimensions dimensions) {
             return self.mesh->replica_groups(Layout(std::move(dimensions)));
           })
      .def("barrier", [](const MeshHandle& self,
                         const std::string& name) { blocking(self.mesh->size(), [&] { self.mesh->barrier(name); }); })
      .def("distinct", &distinct)
      .def("exclusive_or", &exclusive_or)
      .def("together", &together);
}

}  // namespace meshckpt::python
