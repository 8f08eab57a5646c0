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

struct Skeleton {
  FileImage image;
  /// The address of a dataset without a name, whose bytes are all those of the file's tensors. 0 if there are none.
  std::int64_t overlay = 0;
};

/// Of one file. `note_progress` is called often.
[[nodiscard]] Skeleton build_skeleton(const Index& index, const FileLayout& layout, std::size_t file,
                                      std::int64_t checksum_bytes, const std::function<void()>& note_progress);

/// state.h5 of one save. The blobs start at or after the end of `main`, and the manifest follows them.
[[nodiscard]] FileImage complete_main_file(FileImage main, ByteRange blobs, DocumentEnd manifest);

}  // namespace meshckpt::internal
