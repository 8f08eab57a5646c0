#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

/// The names and constants of the stored format, which docs/format.md describes.
namespace meshckpt::internal::format {

inline constexpr int version = 1;

inline constexpr const char* main_file = "state.h5";
inline constexpr const char* tensor_group = "/state";
inline constexpr const char* own_group = "/meshckpt";
inline constexpr const char* version_attribute = "format_version";
inline constexpr const char* manifest_dataset = "/meshckpt/manifest";
inline constexpr const char* index_dataset = "/meshckpt/index";
inline constexpr const char* checksums_dataset = "/meshckpt/checksums";
inline constexpr const char* blobs_dataset = "/meshckpt/blobs";

/// Marks a file as ours for code that must not call HDF5. It lies in space that HDF5 does not use.
inline constexpr std::string_view stamp = "meshckpt checkpoint\n";
inline constexpr std::int64_t stamp_offset = 2048;

inline constexpr std::int64_t min_block_bytes = 64;
inline constexpr std::int64_t max_block_bytes = std::int64_t{64} << 20;
/// The most that a reader takes into memory for the index or the manifest, so also the most that a writer stores.
inline constexpr std::int64_t max_document_bytes = std::int64_t{1} << 30;

/// "state.h5" for 0, then "part-0001.h5" and so on.
[[nodiscard]] std::string file_name(std::size_t file);
[[nodiscard]] bool is_file_name(std::string_view name);
/// False for a file that is missing or too short.
[[nodiscard]] bool has_stamp(const std::filesystem::path& file);

/// For a name that needs no escaping.
[[nodiscard]] inline std::string plain_dataset_path(std::string_view name) {
  return std::string(tensor_group).append("/").append(name);
}

/// The dataset path of each of a checkpoint's sorted tensor names.
[[nodiscard]] std::vector<std::string> dataset_paths(std::span<const std::string_view> names);

}  // namespace meshckpt::internal::format
