#pragma once

#include <filesystem>

namespace meshckpt::internal {

/// The file that stands for a folder which is not a checkpoint: its safetensors file or index, chosen as transformers
/// does. A repository in a Hugging Face cache stands for its main snapshot.
/// Failing that, its pytorch_model.bin or the index of that, or its only TensorFlow bundle.
/// Failing that, Keras's weights, their index or an archive.
/// If there is no such file, or several, the error says what the folder holds instead.
[[nodiscard]] std::filesystem::path weights_in_folder(const std::filesystem::path& folder);

}  // namespace meshckpt::internal
