#include "base/errors.hpp"
#include "storage/checkpoint_source.hpp"
#include "storage/file_kind.hpp"
#include "storage/hdf5_source.hpp"
#include "storage/inventory.hpp"
#include "storage/model_folder.hpp"
#include "storage/safetensors_source.hpp"

namespace meshckpt::internal {

Inventory read_inventory(const std::filesystem::path& path, Detail detail) {
  for (int tries_left = 3; const auto checkpoint = find_checkpoint(path); --tries_left) {
    try {
      return read_checkpoint_inventory(*checkpoint, detail);
    } catch (const Error& error) {
      // It has gone since it was found, and another may have taken its place.
      if (error.code() != ErrorCode::not_found || tries_left == 1) throw;
    }
  }

  std::error_code unknown;
  const File file = open_source_file(std::filesystem::is_directory(path, unknown) ? weights_in_folder(path) : path);
  const FileKind kind = kind_of(file);
  if (kind == FileKind::hdf5) return read_hdf5_inventory(file.path());
  return kind == FileKind::safetensors ? read_safetensors_inventory(file) : read_sharded_safetensors_inventory(file);
}

}  // namespace meshckpt::internal
