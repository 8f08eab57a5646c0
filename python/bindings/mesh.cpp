#include <mpi.h>

#include <chrono>
#include <cstdint>
#include <numeric>

#include "blocking.hpp"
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

std::shared_ptr<const MPI_Comm> duplicate(MPI_Comm comm) {
  MPI_Comm copy = MPI_COMM_NULL;
  MPI_Comm_dup(comm, &copy);
  return {new MPI_Comm(copy), [owner = getpid()](MPI_Comm* it) {
            int finalized = 0;
            MPI_Finalized(&finalized);
            if (finalized == 0 && getpid() == owner && on_main_thread()) MPI_Comm_free(it);
            delete it;
          }};
}

void make_mesh(MeshHandle* self, MPI_Fint handle, const NamedSizes& sizes, const nb::dict& given) {
  MPI_Comm comm = MPI_Comm_f2c(handle);
  std::vector<Axis> axes;
  for (const auto& [name, size] : sizes) axes.push_back({name, size});
  const MeshOptions options = mesh_options(given);
  int ranks = 1;
  if (comm != MPI_COMM_NULL) MPI_Comm_size(comm, &ranks);
  auto mesh = blocking(ranks, [&] { return Owned<const Mesh>(new Mesh(comm, axes, options)); });
  new (self) MeshHandle{std::move(mesh), blocking(ranks, [&] { return duplicate(comm); })};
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

/// What each rank gave. It has no deadline, so it is for straight after a call that all ranks have come to.
std::vector<nb::bytes> all_gather(const MeshHandle& self, const nb::bytes& mine) {
  const int ranks = self.mesh->size();
  std::vector<std::int64_t> sizes(ranks);
  const auto size = static_cast<std::int64_t>(mine.size());
  blocking(ranks, [&] { MPI_Allgather(&size, 1, MPI_INT64_T, sizes.data(), 1, MPI_INT64_T, *self.comm); });
  const std::int64_t total = std::reduce(sizes.begin(), sizes.end());
  if (!std::in_range<int>(total)) throw Error(ErrorCode::unsupported, "the ranks' states differ in over 2 GiB of keys");
  const std::vector<int> counts(sizes.begin(), sizes.end());
  std::vector<int> starts(ranks);
  std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), 0);
  std::string all(total, 0);
  const void* data = mine.data();
  blocking(ranks, [&] {
    MPI_Allgatherv(data, static_cast<int>(size), MPI_BYTE, all.data(), counts.data(), starts.data(), MPI_BYTE,
                   *self.comm);
  });
  std::vector<nb::bytes> by_rank;
  by_rank.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) by_rank.emplace_back(all.data() + starts[rank], counts[rank]);
  return by_rank;
}

/// For start-up. `world` spans MPI_COMM_WORLD, and its barrier puts the wait for a late rank under the deadline.
/// Returns rank 0's `text`, and this rank's position among those of its node.
std::pair<std::string, int> rendezvous(const MeshHandle& world, std::string text) {
  const Blocking scope(world.mesh->size());
  world.mesh->barrier("rendezvous");
  int size = static_cast<int>(text.size());
  MPI_Bcast(&size, 1, MPI_INT, 0, MPI_COMM_WORLD);
  text.resize(size);
  MPI_Bcast(text.data(), size, MPI_CHAR, 0, MPI_COMM_WORLD);
  MPI_Comm node = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
  int local_rank = 0;
  MPI_Comm_rank(node, &local_rank);
  MPI_Comm_free(&node);
  return {text, local_rank};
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
      .def("all_gather", &all_gather)
      .def("together", &together);
}

}  // namespace meshckpt::python
