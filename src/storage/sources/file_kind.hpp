#pragma once

#include <filesystem>

#include "storage/posix/file.hpp"

namespace meshckpt::internal {

enum class FileKind { safetensors, safetensors_index, hdf5, keras_archive, keras_index };

/// Tells a file by its content, and one too damaged for that by its name. For any other file it throws an error that
/// says what the file is, if it is one that people often have in place of weights.
[[nodiscard]] FileKind kind_of(const File& file);

/// `File::open_to_read`, with its own message for a symbolic link that leads nowhere.
[[nodiscard]] File open_source_file(const std::filesystem::path& path, Caching caching);

}  // namespace meshckpt::internal
