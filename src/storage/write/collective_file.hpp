#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>

#include "group/mpi.hpp"
#include "plan/share.hpp"
#include "storage/hdf5/hdf5.hpp"

namespace meshckpt::internal {

/// One file that a crew has open with parallel HDF5. All its calls are collective over the crew and block. Each must be
/// made whatever has failed before, and throws only once it has made all of its own collective calls.
class CollectiveFile {
 public:
  /// `tag` must be one that no other crew of any member uses at the same time.
  CollectiveFile(std::filesystem::path path, std::span<const int> members, MPI_Comm comm, int tag);

  /// `overlay` is the address of the dataset over the file's bytes [begin, end).
  void open(const std::map<std::string, std::string>& hints, std::int64_t overlay, std::int64_t begin,
            std::int64_t end);
  /// One `H5Dwrite`. The ranges of the file are in order, and their bytes lie one after another.
  void write(std::span<const Stretch> ranges, const std::byte* bytes) const;
  void close();

  [[nodiscard]] std::int64_t least(std::int64_t number) const;

  /// MPI-IO reads a colon as a driver's prefix, and Open MPI overruns a buffer on a long path.
  [[nodiscard]] static bool can_open(const std::filesystem::path& directory);

 private:
  /// Keeps what `open_one` gives only if it does so on all members: a close would wait for the others.
  template <class Open>
  void open_on_all(hid_t& kept, Open open_one);

  std::filesystem::path path_;
  Communicator members_;
  std::int64_t begin_ = 0;
  std::int64_t end_ = 0;
  /// No destructor closes these, since that is collective.
  hid_t file_ = H5I_INVALID_HID;
  hid_t overlay_ = H5I_INVALID_HID;
};

}  // namespace meshckpt::internal
