#include <cstring>
#include <span>

#include "storage/hdf5/dataset.hpp"

// h5py has LZF built in, but HDF5 itself has it only as a plug-in that few systems install.
namespace meshckpt::internal::hdf5 {
namespace {

/// A chunk's Fletcher-32 checksum may have been compressed with it.
constexpr std::size_t checksum_bytes = 4;

/// The number of bytes written, or 0 if `in` is damaged or does not fit.
std::size_t expand_lzf(std::span<const unsigned char> in, std::span<unsigned char> out) {
  std::size_t read = 0;
  std::size_t written = 0;
  while (read < in.size()) {
    const std::size_t control = in[read++];
    if (control < 32) {
      const std::size_t literals = control + 1;
      if (literals > in.size() - read || literals > out.size() - written) return 0;
      std::memcpy(&out[written], &in[read], literals);
      read += literals;
      written += literals;
      continue;
    }
    std::size_t length = (control >> 5U) + 2;
    if (length == 9 && read < in.size()) length += in[read++];
    if (read == in.size()) return 0;
    const std::size_t distance = ((control & 31U) << 8U) + in[read++] + 1;
    if (distance > written || length > out.size() - written) return 0;
    for (; length > 0; --length, ++written) out[written] = out[written - distance];  // the two may overlap
  }
  return written;
}

std::size_t run_lzf_filter(unsigned flags, std::size_t value_count, const unsigned* values, std::size_t bytes,
                           std::size_t* buffer_bytes, void** buffer) {
  if ((flags & H5Z_FLAG_REVERSE) == 0 || value_count < 3) return 0;
  const std::size_t chunk_bytes = values[2];
  const std::size_t room = chunk_bytes + checksum_bytes;
  void* expanded = H5allocate_memory(room, false);
  if (expanded == nullptr) return 0;
  const std::size_t written =
      expand_lzf({static_cast<const unsigned char*>(*buffer), bytes}, {static_cast<unsigned char*>(expanded), room});
  if (written < chunk_bytes) {
    H5free_memory(expanded);
    return 0;
  }
  H5free_memory(std::exchange(*buffer, expanded));
  *buffer_bytes = room;
  return written;
}

}  // namespace

void provide_lzf_filter(const Scope& scope) {
  if (H5Zfilter_avail(lzf_filter_id) > 0) return;
  const H5Z_class2_t filter{H5Z_CLASS_T_VERS, lzf_filter_id, 0, 1, "lzf", nullptr, nullptr, run_lzf_filter};
  scope.check(H5Zregister(&filter), "add the lzf filter");
}

}  // namespace meshckpt::internal::hdf5
