#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "meshckpt/value.hpp"
#include "storage/format/inventory.hpp"
#include "storage/sources/foreign_kind.hpp"

/// Sources that are written in Python. Their files are read through the library, by the rule of `ListedFiles`.
namespace meshckpt::internal {

/// Valid during the call that is given it.
struct ForeignFiles {
  const std::vector<StoredFile>* listed = nullptr;
  std::function<void(std::uint32_t file, std::int64_t offset, std::span<std::byte> out)> read;
  /// Lists a file, and gives its position. Empty once the inventory is made.
  std::function<std::uint32_t(const std::filesystem::path&)> add = {};
};

struct ForeignContents {
  /// Each has its `info`, and in `dataset` where it is, in the format's own terms.
  std::vector<StoredTensor> tensors;
  /// Encoded.
  std::map<std::string, Bytes> values;
  std::vector<std::string> skipped;
  Metrics metrics;
};

/// What one process keeps open of one source. For any number of threads, unless the format `is_decoded`.
class ForeignTensors {
 public:
  virtual ~ForeignTensors() = default;
  /// `box` is not empty, and `out` gets it row by row.
  virtual void read(const StoredTensor& tensor, const Box& box, std::span<std::byte> out,
                    const ForeignFiles& files) const = 0;
};

/// What is to be written as a DCP folder.
struct DcpExport {
  std::filesystem::path folder;
  std::vector<TensorInfo> tensors;
  std::map<std::string, Bytes> values;
  /// Those of all the source's tensors, even of such as are left out.
  Attributes annotations;
  /// Whole elements of one of `tensors`, from its byte `begin`.
  std::function<void(std::size_t tensor, std::int64_t begin, std::span<std::byte> out)> read;
};

class ForeignFormats {
 public:
  virtual ~ForeignFormats() = default;

  [[nodiscard]] virtual ForeignContents list(const ForeignPath& source, const ForeignFiles& files) const = 0;
  [[nodiscard]] virtual std::shared_ptr<const ForeignTensors> open(const ForeignFormat& format) const = 0;

  /// Writes and syncs one rank's share. Returns what `finish_dcp` must know of it.
  [[nodiscard]] virtual Bytes write_dcp_part(const DcpExport& what, int rank, int ranks) const = 0;
  /// Writes and syncs the rest. Returns the names of the values that DCP cannot hold.
  [[nodiscard]] virtual std::vector<std::string> finish_dcp(const DcpExport& what,
                                                            const std::vector<Bytes>& parts) const = 0;
};

/// The Python package calls it once, as it is loaded. `formats` must last as long as the process.
void install_foreign_formats(const ForeignFormats& formats) noexcept;
/// Null outside the Python package.
[[nodiscard]] const ForeignFormats* installed_foreign_formats() noexcept;

/// Local. Outside the Python package it throws `unsupported`, and says what the source is.
[[nodiscard]] Inventory read_foreign_inventory(const ForeignPath& source, Caching caching);

}  // namespace meshckpt::internal
