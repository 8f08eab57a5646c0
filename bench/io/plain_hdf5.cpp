#include "bench/io/plain_hdf5.hpp"

#include <hdf5.h>

#include <stdexcept>

#include "base/numbers.hpp"
#include "bench/io/descriptor.hpp"
#include "bench/meters/world.hpp"
#include "geometry/mesh_shape.hpp"

namespace meshckpt::bench {
namespace {

template <class Result>
Result checked(Result result) {
  if (result < 0) throw std::runtime_error("a call of plain HDF5 failed");
  return result;
}

/// Closing may be collective, so nothing is closed while a failure unwinds.
class Id {
 public:
  explicit Id(hid_t id) : id_(checked(id)) {}
  ~Id() {
    if (std::uncaught_exceptions() == 0) H5Idec_ref(id_);
  }
  Id(const Id&) = delete;
  Id& operator=(const Id&) = delete;
  operator hid_t() const { return id_; }

 private:
  hid_t id_;
};

std::vector<hsize_t> extents(const Shape& shape) {
  return {shape.begin(), shape.end()};
}

Id space_of(const Shape& shape) {
  return Id(H5Screate_simple(static_cast<int>(shape.size()), extents(shape).data(), nullptr));
}

struct Properties {
  Id access{H5Pcreate(H5P_FILE_ACCESS)};
  Id links{H5Pcreate(H5P_LINK_CREATE)};
  Id dataset{H5Pcreate(H5P_DATASET_CREATE)};
  Id transfer{H5Pcreate(H5P_DATASET_XFER)};

  Properties() {
    checked(H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL));
    checked(H5Pset_libver_bounds(access, H5F_LIBVER_LATEST, H5F_LIBVER_LATEST));
    checked(H5Pset_alignment(access, 64 * internal::kib, 4 * internal::kib));
    checked(H5Pset_coll_metadata_write(access, true));
    checked(H5Pset_all_coll_metadata_ops(access, true));
    checked(H5Pset_create_intermediate_group(links, 1));
    checked(H5Pset_fill_time(dataset, H5D_FILL_TIME_NEVER));
    checked(H5Pset_dxpl_mpio(transfer, H5FD_MPIO_COLLECTIVE));
  }
};

/// The same elements, in the file and in memory.
struct Selection {
  Id in_file;
  Id in_memory;

  Selection(const Shape& shape, const Box& box) : in_file(space_of(shape)), in_memory(space_of(box.shape)) {
    checked(H5Sselect_hyperslab(in_file, H5S_SELECT_SET, extents(box.start).data(), nullptr, extents(box.shape).data(),
                                nullptr));
  }
};

void write_datasets(const std::filesystem::path& path, const std::vector<Shard>& shards,
                    std::span<const std::byte> memory) {
  const Properties properties;
  const Id file(H5Fcreate(path.c_str(), H5F_ACC_EXCL, H5P_DEFAULT, properties.access));
  const Layout by_rows = Layout::parse("ranks");
  const internal::MeshShape ranks({{"ranks", -1}}, world_size());
  for (const Shard& shard : shards) {
    const ModelTensor& tensor = *shard.tensor;
    const Id dataset(H5Dcreate2(file, tensor.name.c_str(), H5T_NATIVE_UINT16, space_of(tensor.shape), properties.links,
                                properties.dataset, H5P_DEFAULT));
    // The ranks share the writing of a replicated tensor.
    const bool is_replicated = shard.layout == Layout(std::vector<std::vector<std::string>>(tensor.shape.size()));
    const Box box = is_replicated ? ranks.local_box(tensor.shape, by_rows, world_rank()) : shard.box;
    const std::int64_t skipped = is_replicated ? box.start[0] * (tensor.bytes() / tensor.shape[0]) : 0;
    const Selection selection(tensor.shape, box);
    checked(H5Dwrite(dataset, H5T_NATIVE_UINT16, selection.in_memory, selection.in_file, properties.transfer,
                     memory.data() + shard.offset + skipped));
  }
  checked(H5Fflush(file, H5F_SCOPE_GLOBAL));
}

}  // namespace

void write_plain_hdf5(const std::filesystem::path& path, const std::vector<Shard>& shards,
                      std::span<const std::byte> memory) {
  write_datasets(path, shards, memory);
  // Closing writes the superblock once more, and does not sync it.
  const Descriptor file(path, O_RDONLY);
  file.check(::fsync(file.get()) == 0, "sync");
}

void read_plain_hdf5(const std::filesystem::path& path, const std::vector<Shard>& shards, std::span<std::byte> memory) {
  const Properties properties;
  const Id file(H5Fopen(path.c_str(), H5F_ACC_RDONLY, properties.access));
  for (const Shard& shard : shards) {
    const Id dataset(H5Dopen2(file, shard.tensor->name.c_str(), H5P_DEFAULT));
    const Selection selection(shard.tensor->shape, shard.box);
    checked(H5Dread(dataset, H5T_NATIVE_UINT16, selection.in_memory, selection.in_file, properties.transfer,
                    memory.data() + shard.offset));
  }
}

}  // namespace meshckpt::bench
