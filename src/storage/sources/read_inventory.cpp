#include "storage/sources/read_inventory.hpp"

#include "base/errors.hpp"
#include "base/pattern.hpp"
#include "storage/posix/caches.hpp"
#include "storage/posix/directory.hpp"
#include "storage/posix/mistaken_path.hpp"
#include "storage/sources/checkpoint_source.hpp"
#include "storage/sources/file_kind.hpp"
#include "storage/sources/foreign_run.hpp"
#include "storage/sources/foreign_source.hpp"
#include "storage/sources/hdf5_source.hpp"
#include "storage/sources/keras_source.hpp"
#include "storage/sources/listed_files.hpp"
#include "storage/sources/model_folder.hpp"
#include "storage/sources/safetensors_source.hpp"

namespace meshckpt::internal {
namespace {

Inventory read_inventory_once(const std::filesystem::path& path, Detail detail, Caching caching) {
  for (int tries_left = 3; const auto checkpoint = find_checkpoint(path); --tries_left) {
    try {
      return read_checkpoint_inventory(*checkpoint, detail, caching);
    } catch (const Error& error) {
      // It has gone since it was found, and another may have taken its place.
      if (error.code() != ErrorCode::not_found || tries_left == 1) throw;
    }
  }

  refuse_mistaken_path(path);
  std::error_code unknown;
  const bool is_folder = std::filesystem::is_directory(path, unknown);
  if (is_folder) await_current_names_in(path);
  if (const auto foreign = find_foreign(path)) return read_foreign_inventory(*foreign, caching);
  const File file = open_source_file(is_folder ? weights_in_folder(path) : path, caching);
  if (const auto foreign = as_foreign(file)) return read_foreign_inventory(*foreign, caching);
  switch (kind_of(file)) {
    case FileKind::safetensors:
      return read_safetensors_inventory(file);
    case FileKind::safetensors_index:
      return read_sharded_safetensors_inventory(file);
    case FileKind::hdf5:
      return read_hdf5_inventory(file);
    case FileKind::keras_archive:
      return read_keras_archive_inventory(file);
    case FileKind::keras_index:
      return read_sharded_keras_inventory(file);
  }
  fail(ErrorCode::internal, "there is no such kind of file");
}

}  // namespace

void await_current_source(const std::filesystem::path& path) {
  if (is_on_local_storage(path)) return;
  std::error_code unknown;
  // A file is replaced with its folder, if it is state.h5 or an index of shards.
  if (!std::filesystem::is_directory(path, unknown))
    await_current_name(std::filesystem::absolute(path, unknown).parent_path());
  await_current_name(path);
  if (std::filesystem::is_symlink(path, unknown)) await_current_name(std::filesystem::weakly_canonical(path, unknown));
}

Inventory read_inventory(const std::filesystem::path& path, Detail detail) {
  // A stale name can lead to the old source, which reads without a fault.
  await_current_source(path);
  return CacheWait(CacheWait::Existence::unknown).outlast(path, [&](Caching caching) {
    Inventory inventory = read_inventory_once(path, detail, caching);
    if (!is_on_local_storage(path)) require_on_server(inventory);
    return inventory;
  });
}

bool is_step_folder(const std::filesystem::path& path) {
  const std::filesystem::path folder = path.has_filename() ? path : path.parent_path();
  return Pattern("step_#").matches(folder.filename().native()) && std::filesystem::is_directory(folder);
}

Inventory read_inventory_to_examine(const std::filesystem::path& path, Detail detail) {
  try {
    return read_inventory(path, detail);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found || !is_step_folder(path)) throw;
    return read_checkpoint_inventory(path, detail);
  }
}

}  // namespace meshckpt::internal
