#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/convert/conversion.hpp"

/// Where each byte of an export goes. Nothing here touches a file.
namespace meshckpt::internal::cli {

struct PlacedTensor {
  const ConvertedTensor* tensor = nullptr;
  /// In its file.
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

/// One safetensors file. Every element in it is aligned to its own size.
struct ExportFile {
  std::string name;
  /// All that comes before the tensors.
  std::string head;
  /// In the order of the file.
  std::vector<PlacedTensor> tensors;

  [[nodiscard]] std::int64_t bytes() const { return tensors.empty() ? std::ssize(head) : tensors.back().end; }
};

/// "5GB" or "1.5GiB" in bytes. Throws unless that is at least 1.
[[nodiscard]] std::int64_t parse_shard_size(std::string_view text);

/// Files with at most `max_bytes` of tensors each, but for a tensor that is larger by itself. At least one.
/// Throws for a tensor that safetensors cannot hold.
[[nodiscard]] std::vector<ExportFile> lay_out_shards(std::span<const ConvertedTensor> tensors,
                                                     const Attributes& attributes, std::int64_t max_bytes);

/// Whether `name` is one that `lay_out_shards` could give.
[[nodiscard]] bool is_shard_name(std::string_view name);

/// The index of `shards`, whose paths are `prefix` and their names.
[[nodiscard]] std::string index_of(std::span<const ExportFile> shards, const std::string& prefix = {});

}  // namespace meshckpt::internal::cli
