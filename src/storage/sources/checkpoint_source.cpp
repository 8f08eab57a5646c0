#include "storage/sources/checkpoint_source.hpp"

#include "storage/format/checksum_table.hpp"
#include "storage/format/documents.hpp"
#include "storage/format/format.hpp"
#include "storage/hdf5/hdf5.hpp"
#include "storage/posix/byte_range.hpp"
#include "storage/posix/file.hpp"
#include "storage/sources/listed_files.hpp"
#include "storage/write/commit.hpp"

namespace meshckpt::internal {
namespace {

namespace fs = std::filesystem;

/// Where the datasets under /meshckpt are. Finding them is all that a reader needs HDF5 for.
struct OwnDatasets {
  ByteRange manifest;
  ByteRange index;
  ByteRange checksums;
  ByteRange blobs;
};

herr_t refuse_external_link(const char* /*parent_file*/, const char* /*parent_group*/, const char* /*file*/,
                            const char* /*object*/, unsigned* /*flags*/, hid_t /*access*/, void* /*data*/) {
  return -1;
}

void check_format_version(const hdf5::Scope& scope, hid_t file, hid_t access) {
  const hdf5::Handle attribute(
      scope.check(H5Aopen_by_name(file, format::own_group, format::version_attribute, H5P_DEFAULT, access),
                  "find meshckpt's format version in it"));
  const hdf5::Handle space(scope.check(H5Aget_space(*attribute), "read the format version"));
  if (H5Sget_simple_extent_npoints(*space) != 1) fail(ErrorCode::corrupt, "the format version is not one number");
  int version = 0;
  scope.check(H5Aread(*attribute, H5T_NATIVE_INT, &version), "read the format version");
  if (version < 1) fail(ErrorCode::corrupt, "{} is not a format version", version);
  if (version > format::version) {
    fail(ErrorCode::unsupported, "it has format version {}, and this release reads up to version {}: upgrade meshckpt",
         version, format::version);
  }
}

OwnDatasets locate_own_datasets(const File& main) {
  const std::int64_t file_bytes = main.size();
  const hdf5::Scope scope(main.path().string(), ErrorCode::corrupt);
  const hdf5::Handle file = hdf5::open_to_read(scope, main);
  const hdf5::Handle access(scope.check(H5Pcreate(H5P_DATASET_ACCESS), "make a property list"));
  scope.check(H5Pset_elink_cb(*access, refuse_external_link, nullptr), "make a property list");
  check_format_version(scope, *file, *access);

  const auto locate = [&](const char* path) {
    const hdf5::Handle dataset(scope.check(H5Dopen2(*file, path, *access), fmt::format("open {}", path)));
    ByteRange range{.bytes = static_cast<std::int64_t>(H5Dget_storage_size(*dataset))};
    if (range.bytes != 0) range.offset = static_cast<std::int64_t>(H5Dget_offset(*dataset));
    if (!range.fits_in(file_bytes)) fail(ErrorCode::corrupt, "{} is not stored in one piece within the file", path);
    return range;
  };
  return {locate(format::manifest_dataset), locate(format::index_dataset), locate(format::checksums_dataset),
          locate(format::blobs_dataset)};
}

std::string read_document(const File& main, std::string_view name, ByteRange range) {
  if (range.bytes > format::max_document_bytes) fail(ErrorCode::corrupt, "the {} is impossibly large", name);
  std::string stored = main.read_text(range.offset, range.bytes);
  try {
    return unseal(std::move(stored));
  } catch (const Error& error) {
    fail(ErrorCode::corrupt, "the {} is damaged: {}", name, error.cause());
  }
}

StoredFile checked_part(const File& file, std::int64_t expected_bytes) {
  StoredFile part = identify(file);
  if (part.bytes < expected_bytes) {
    fail_on(part.path, ErrorCode::corrupt, "the file is truncated: it has {} of {} bytes", part.bytes, expected_bytes);
  }
  return part;
}

void add_manifest(Inventory& inventory, Manifest manifest, const File& main, ByteRange blobs) {
  inventory.metadata = std::move(manifest.metadata);
  inventory.metadata.format_version = format::version;
  for (const std::int64_t bytes : manifest.part_bytes) {
    const fs::path path = main.path().parent_path() / format::file_name(inventory.files.size());
    inventory.files.push_back(checked_part(File::open_to_read(path, main.caching()), bytes));
  }
  inventory.blobs = std::move(manifest.blobs);
  for (StoredBlob& blob : inventory.blobs) {
    if (!ByteRange{blob.offset, blob.bytes}.fits_in(blobs.bytes)) {
      fail(ErrorCode::corrupt, "the manifest puts {} outside its dataset", blob.name);
    }
    blob.offset += blobs.offset;
  }
}

void add_index(Inventory& inventory, Index index) {
  inventory.block_bytes = index.block_bytes;
  inventory.tensors = std::move(index.tensors);
  for (const StoredTensor& tensor : inventory.tensors) {
    const ByteRange range{tensor.offset.value_or(0), tensor.bytes()};
    if (tensor.file >= inventory.files.size() || !range.fits_in(inventory.files[tensor.file].bytes)) {
      fail(ErrorCode::corrupt, "the index puts {} outside its file", tensor.info.name);
    }
    if (!inventory.find_blobs(tensor.info.name).empty()) {
      fail(ErrorCode::corrupt, "two entries are named {}", tensor.info.name);
    }
  }
}

std::vector<std::uint64_t> read_checksum_table(const File& main, ByteRange table, std::int64_t block_count) {
  constexpr std::int64_t word = sizeof(std::uint64_t);
  const auto read_words = [&](std::int64_t first, std::span<std::uint64_t> out) {
    main.read(table.offset + first * word, std::as_writable_bytes(out));
  };
  return parse_checksum_table(table.bytes / word, read_words, block_count);
}

Inventory read_checkpoint_files(const fs::path& directory, Detail detail, Caching caching) {
  const File main = File::open_to_read(directory / format::main_file, caching);
  const OwnDatasets own = locate_own_datasets(main);
  Inventory inventory;
  inventory.files.push_back(identify(main));
  add_manifest(inventory, parse_manifest(read_document(main, "manifest", own.manifest)), main, own.blobs);
  if (detail == Detail::summary) return inventory;

  Index index = parse_index(read_document(main, "index", own.index));
  const std::int64_t block_count = index.block_count;
  add_index(inventory, std::move(index));
  if (detail == Detail::listing) return inventory;

  inventory.checksums = read_checksum_table(main, own.checksums, block_count);
  return inventory;
}

bool holds_checkpoint_files(const fs::path& directory) {
  return examine(directory / format::main_file) || examine(directory / format::file_name(1));
}

}  // namespace

std::optional<fs::path> find_checkpoint(const fs::path& path) {
  const bool names_main_file =
      path.filename() == format::main_file && !examine(path).value_or(PathStatus{}).is_directory;
  fs::path directory = names_main_file || !path.has_filename() ? path.parent_path() : path;
  if (directory.empty()) directory = ".";
  // Twice, since a replacement may begin or end between two of these looks.
  for (int round = 0; round < 2; ++round) {
    if (names_main_file ? format::has_stamp(path) : holds_checkpoint_files(directory)) return directory;
    if (examine(directory)) continue;
    if (std::optional<fs::path> aside = find_moved_aside(directory)) return aside;
  }
  return std::nullopt;
}

std::vector<std::uint64_t> read_block_checksums(const File& main, const Inventory& inventory) {
  std::int64_t block_count = 0;
  for (const StoredTensor& tensor : inventory.tensors) block_count += ceil_div(tensor.bytes(), inventory.block_bytes);
  return read_checksum_table(main, locate_own_datasets(main).checksums, block_count);
}

Inventory read_checkpoint_inventory(const fs::path& directory, Detail detail) {
  return CacheWait(CacheWait::Existence::unknown).outlast(directory, [&](Caching caching) {
    return read_checkpoint_inventory(directory, detail, caching);
  });
}

Inventory read_checkpoint_inventory(const fs::path& directory, Detail detail, Caching caching) {
  const std::optional<PathStatus> identity = examine(directory);
  try {
    return read_checkpoint_files(directory, detail, caching);
  } catch (const Error& error) {
    if (!identity) fail_on(directory.string(), ErrorCode::not_found, "there is no such checkpoint");
    if (examine(directory) != identity) {
      fail_on(directory.string(), ErrorCode::not_found, "it was deleted or replaced while it was being read");
    }
    if (error.code() == ErrorCode::not_found) fail_on(error.subject(), ErrorCode::corrupt, "the file is missing");
    throw Error(error.code() == ErrorCode::invalid_argument ? ErrorCode::corrupt : error.code(), error.cause(),
                error.subject().empty() ? (directory / format::main_file).string() : error.subject());
  }
}

}  // namespace meshckpt::internal
