#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "cli/input/request.hpp"
#include "cli/input/source.hpp"
#include "cli/terminal/json.hpp"
#include "storage/read/tensor_bytes.hpp"

namespace meshckpt::internal::cli {

/// A tensor as `import` or `export` will write it.
struct ConvertedTensor {
  std::string name;
  DType dtype = DType::uint8;
  Shape shape;
  /// Its position in the source, and its dtype there.
  std::uint32_t stored = 0;
  DType stored_dtype = DType::uint8;

  [[nodiscard]] std::int64_t bytes() const;
};

/// Local. The tensors of a source after --only, --rename and --dtype. The source must outlive it.
class Conversion {
 public:
  enum class Takes { tensors, values_too };

  /// Throws if a flag is malformed or selects nothing, or if the new names clash.
  Conversion(const Source& source, const Request& request, Takes takes = Takes::tensors);

  /// Sorted by name.
  [[nodiscard]] const std::vector<ConvertedTensor>& tensors() const noexcept { return tensors_; }
  /// Fills `out` with whole elements of a converted tensor, from its byte `begin`.
  void read(const ConvertedTensor& tensor, std::int64_t begin, std::span<std::byte> out);

  /// Of all converted tensors.
  [[nodiscard]] std::int64_t bytes() const;
  /// Encoded, by their new names.
  [[nodiscard]] std::map<std::string, Bytes> read_values() const;

  void note_left_out(std::span<const std::string> names);
  [[nodiscard]] Json json_report(const Request& request, std::span<const std::string> files) const;
  /// Says what was written to `files`, and what was left out.
  void print_report(const Request& request, std::string_view verb, std::span<const std::string> files) const;

 private:
  void rename_entries(std::span<const std::string> rules);

  const Source& source_;
  Takes takes_;
  std::vector<ConvertedTensor> tensors_;
  /// Their new names, and where they are stored.
  std::vector<std::pair<std::string, StoredBlob>> values_;
  std::vector<std::string> left_out_;
  TensorBytes bytes_;
  Bytes before_cast_;
};

/// Throws if `folder` is a checkpoint or lies in one. A checkpoint never changes, and is deleted with all that is in
/// it.
void refuse_within_checkpoint(const std::filesystem::path& folder, const std::filesystem::path& given);

}  // namespace meshckpt::internal::cli
