#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "comm/mpi.hpp"
#include "storage/hdf5/hdf5.hpp"
#include "storage/write/write_plan.hpp"

namespace meshckpt::internal {

/// Writes chunks with collective `H5Dwrite` calls, each file on a communicator of the ranks that share it.
///
/// Every such rank must bring every round of every unit that is not packed, with no bytes if it has none or has failed.
/// A file opens with its first round and closes with its last, so that no collective call waits for a later round.
class CollectiveWriter {
 public:
  CollectiveWriter(const WritePlan& plan, std::filesystem::path directory, MPI_Comm comm,
                   std::map<std::string, std::string> hints);

  /// Throws only once it has made every collective call of the round.
  void write(const Round& round, std::span<const std::byte> chunk);

  /// MPI-IO reads a colon as a driver's prefix, and Open MPI overruns a buffer on a long path.
  [[nodiscard]] static bool can_open(const std::filesystem::path& directory);

 private:
  void open_file(const hdf5::Scope& scope, const Unit& unit, const std::filesystem::path& path);
  void open_dataset(const hdf5::Scope& scope, const Unit& unit);
  void write_round(const hdf5::Scope& scope, const Round& round, std::span<const std::byte> chunk) const;
  [[nodiscard]] bool on_all_writers(bool holds) const;
  [[nodiscard]] bool ends_file(std::size_t unit) const;

  const WritePlan& plan_;
  std::filesystem::path directory_;
  MPI_Comm comm_;
  std::map<std::string, std::string> hints_;
  /// Set from a file's first round to its last.
  std::unique_ptr<Communicator> writers_;
  /// Each is open on all of the file's ranks, or on none. No destructor closes them, since that is collective.
  hid_t file_ = H5I_INVALID_HID;
  hid_t dataset_ = H5I_INVALID_HID;
};

}  // namespace meshckpt::internal
