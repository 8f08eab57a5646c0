#include "meshckpt/mesh.hpp"

#include "comm/mesh_context.hpp"
#include "group/mpi_group.hpp"

namespace meshckpt {

Mesh::Mesh(MPI_Comm comm, const std::vector<Axis>& axes, MeshOptions options)
    : context_(internal::doing("make a mesh", [&] {
        return std::make_shared<internal::MeshContext>(
            internal::rank_in(comm), [&] { return internal::mpi_group(comm); }, axes, std::move(options));
      })) {}

Mesh::Mesh(std::shared_ptr<internal::MeshContext> context) : context_(std::move(context)) {}

int Mesh::rank() const noexcept {
  return context_->rank();
}
int Mesh::size() const noexcept {
  return context_->shape().ranks();
}
const std::vector<Axis>& Mesh::axes() const noexcept {
  return context_->shape().axes();
}
int Mesh::axis_size(std::string_view axis) const {
  return axes()[context_->shape().axis_index(axis)].size;
}
int Mesh::coordinate(std::string_view axis) const {
  return coordinates()[context_->shape().axis_index(axis)];
}
std::vector<int> Mesh::coordinates() const {
  return coordinates(rank());
}
std::vector<int> Mesh::coordinates(int rank) const {
  return context_->shape().coordinates(rank);
}
Box Mesh::local_box(const Shape& shape, const Layout& layout) const {
  return local_box(shape, layout, rank());
}

Box Mesh::local_box(const Shape& shape, const Layout& layout, int rank) const {
  return context_->shape().local_box(shape, layout, rank);
}

std::vector<std::vector<int>> Mesh::replica_groups(const Layout& layout) const {
  return context_->shape().replica_groups(layout);
}

const std::map<std::string, Setting>& Mesh::settings() const noexcept {
  return context_->settings();
}

void Mesh::barrier(std::string_view name) const {
  context_->channel().agree(name);
}

void Mesh::together(std::string_view action, const std::function<void()>& work) const {
  internal::doing(std::string(action), [&] {
    internal::Channel& channel = context_->channel();
    channel.together(action, [&] { internal::run_callback(channel.watch(), {}, work); });
  });
}

}  // namespace meshckpt
