#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "meshckpt/metadata.hpp"

/// The safetensors format, as functions on bytes. Whatever is malformed throws `corrupt`.
namespace meshckpt::internal::safetensors {

/// A file starts with the length of its header, in this many bytes.
inline constexpr std::int64_t length_bytes = 8;
inline constexpr std::int64_t max_header_bytes = 100'000'000;
inline constexpr std::string_view metadata_key = "__metadata__";
inline constexpr std::string_view single_file_name = "model.safetensors";
inline constexpr std::string_view index_file_name = "model.safetensors.index.json";

struct Entry {
  /// With a dtype narrower than a byte, the last dimension counts bytes.
  TensorInfo info;
  /// From the end of the header.
  std::int64_t offset = 0;
};

struct Header {
  Attributes attributes;
  /// In the order of their bytes, which fill the rest of the file exactly.
  std::vector<Entry> entries;
};

/// "BF16". Nothing for a dtype that the format lacks.
[[nodiscard]] std::optional<std::string_view> dtype_name(DType dtype);

/// The shape as a header gives it, which counts numbers even where two share a byte.
[[nodiscard]] Shape header_shape(DType dtype, Shape shape);

/// The length of the header, from the `start` of a file of `file_bytes`. It fits in the file.
[[nodiscard]] std::int64_t parse_header_length(std::string_view start, std::int64_t file_bytes);

/// Reads a header that is followed by `data_bytes`.
[[nodiscard]] Header parse_header(std::string_view json, std::int64_t data_bytes);

/// Reads the index of a sharded folder: the file of each tensor, as a relative path that stays within the folder.
[[nodiscard]] std::map<std::string, std::string> parse_index(std::string_view json);

}  // namespace meshckpt::internal::safetensors
