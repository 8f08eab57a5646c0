#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "plan/file_layout.hpp"
#include "storage/format/documents.hpp"
#include "storage/write/file_image.hpp"

/// Builds the images of a checkpoint's files: all that HDF5 writes, around gaps for what the ranks write. In state.h5:
///
///     header | tensors | checksums | HDF5's metadata, index | blobs | manifest, more of HDF5's metadata
///
/// All that comes before the blobs depends on the state's structure alone, and is built once.
namespace meshckpt::internal {

/// One image for each file. `note_progress` is called often.
[[nodiscard]] std::vector<FileImage> build_skeleton(const Index& index, const FileLayout& layout,
                                                    std::int64_t checksum_bytes,
                                                    const std::function<void()>& note_progress);

/// state.h5 of one save. The blobs start at or after the end of `main`.
[[nodiscard]] FileImage complete_main_file(FileImage main, const Manifest& manifest, std::int64_t blobs_offset,
                                           std::int64_t blob_bytes);

}  // namespace meshckpt::internal
