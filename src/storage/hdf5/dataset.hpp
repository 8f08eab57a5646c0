#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "meshckpt/metadata.hpp"
#include "storage/hdf5/hdf5.hpp"

namespace meshckpt::internal::hdf5 {

/// A dataset of a plain file that is a tensor, and lies wholly within that file.
struct PlainDataset {
  Handle dataset;
  Handle type;
  Handle creation;
  DType dtype = DType::uint8;
  Shape shape;
  bool big_endian = false;
  bool is_matlab_complex = false;
};

/// A dataset or link access list that refuses to follow links into other files.
[[nodiscard]] Handle access_within_file(const Scope& scope);

/// Nothing if `dataset` is not a tensor, or keeps its data in other files.
[[nodiscard]] std::optional<PlainDataset> as_plain_dataset(const Scope& scope, Handle dataset);

/// Those attributes of `object` that are one string.
[[nodiscard]] Attributes string_attributes(const Scope& scope, hid_t object);

inline constexpr H5Z_filter_t lzf_filter_id = 32000;

/// Lets HDF5 read h5py's "lzf" compression, unless it can already. Call it within a `Scope`.
void provide_lzf_filter(const Scope& scope);

}  // namespace meshckpt::internal::hdf5
