#pragma once

#include <array>
#include <functional>

#include "engine/adapters/models.hpp"
#include "storage/hdf5/hdf5.hpp"

namespace meshckpt::test {

namespace hdf5 = internal::hdf5;
using hdf5::Handle;

/// Writes a plain file with HDF5's own calls.
struct PlainFile {
  hdf5::Scope scope{"the test file", ErrorCode::internal};
  Handle file;

  explicit PlainFile(const std::filesystem::path& path, hid_t creation = H5P_DEFAULT)
      : file(scope.check(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, creation, H5P_DEFAULT), "create it")) {}

  Handle create(const std::string& name, hid_t type, const Shape& shape, hid_t creation = H5P_DEFAULT) const {
    const Handle links(H5Pcreate(H5P_LINK_CREATE));
    H5Pset_create_intermediate_group(*links, 1);
    return Handle(scope.check(
        H5Dcreate2(*file, name.c_str(), type, *hdf5::dataspace(scope, shape), *links, creation, H5P_DEFAULT), name));
  }

  void write(const std::string& name, const Grid& grid, hid_t creation = H5P_DEFAULT,
             hid_t type = H5T_STD_I32LE) const {
    scope.check(H5Dwrite(*create(name, type, grid.shape, creation), H5T_NATIVE_INT32, H5S_ALL, H5S_ALL, H5P_DEFAULT,
                         grid.numbers.data()),
                name);
  }

  void label(hid_t object, const char* key, const char* text) const {
    const Handle type(H5Tcopy(H5T_C_S1));
    H5Tset_size(*type, H5T_VARIABLE);
    const Handle attribute(H5Acreate2(object, key, *type, *hdf5::dataspace(scope, {}), H5P_DEFAULT, H5P_DEFAULT));
    scope.check(H5Awrite(*attribute, *type, static_cast<const void*>(&text)), key);
  }
};

inline Handle chunked(const std::vector<hsize_t>& chunk, H5Z_filter_t filter = H5Z_FILTER_NONE) {
  Handle creation(H5Pcreate(H5P_DATASET_CREATE));
  H5Pset_chunk(*creation, static_cast<int>(chunk.size()), chunk.data());
  const std::array<unsigned, 3> values{4, 0, 16};
  if (filter != H5Z_FILTER_NONE) H5Pset_filter(*creation, filter, H5Z_FLAG_OPTIONAL, values.size(), values.data());
  return creation;
}

/// Collective.
inline std::filesystem::path plain_file(const std::function<void(const PlainFile&)>& fill,
                                        const char* name = "plain.h5") {
  on_rank_zero([&] { fill(PlainFile(scratch() / name)); });
  return scratch() / name;
}

}  // namespace meshckpt::test
