#include "storage/sources/foreign_source.hpp"

#include <algorithm>
#include <atomic>

#include "base/hash.hpp"
#include "storage/sources/file_kind.hpp"
#include "storage/sources/listed_files.hpp"

namespace meshckpt::internal {
namespace {

std::atomic<const ForeignFormats*> the_foreign_formats = nullptr;

StoredFile identify_needed_file(const std::filesystem::path& path, Caching caching) {
  try {
    return identify(open_source_file(path, caching));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found) throw;
    fail_on(path.string(), ErrorCode::corrupt, "a file of the checkpoint is missing: {}", error.cause());
  }
}

void check_foreign_shape(const TensorInfo& info) {
  try {
    check_shape(info.shape, info.element_bytes);
  } catch (const Error& error) {
    throw Error(ErrorCode::corrupt, error.cause(), info.name);
  }
}

}  // namespace

void install_foreign_formats(const ForeignFormats& formats) noexcept {
  the_foreign_formats = &formats;
}

const ForeignFormats* installed_foreign_formats() noexcept {
  return the_foreign_formats;
}

Inventory read_foreign_inventory(const ForeignPath& source, Caching caching) {
  const ForeignFormats* const formats = installed_foreign_formats();
  if (formats == nullptr) {
    fail_on(source.path.string(), ErrorCode::unsupported,
            "this is {}, which meshckpt's Python package reads: \"python -m meshckpt import\" makes a checkpoint of it",
            source.format->title);
  }
  Inventory inventory;
  inventory.kind = SourceKind::foreign;
  inventory.format = source.format->name;
  ListedFiles files(inventory);
  std::map<std::filesystem::path, std::uint32_t> positions;
  const auto read = [&](std::uint32_t number, std::int64_t offset, std::span<std::byte> out) {
    files.read(number, [&](const File& file) { file.read(offset, out); });
  };
  const auto add = [&](const std::filesystem::path& path) {
    if (const auto found = positions.find(path); found != positions.end()) return found->second;
    inventory.files.push_back(identify_needed_file(path, caching));
    return positions[path] = narrow<std::uint32_t>(inventory.files.size() - 1);
  };
  ForeignContents contents = formats->list(source, {&inventory.files, read, add});

  for (const StoredTensor& tensor : contents.tensors) check_foreign_shape(tensor.info);
  inventory.tensors = std::move(contents.tensors);
  std::ranges::sort(inventory.tensors, {}, [](const StoredTensor& it) -> const std::string& { return it.info.name; });
  for (const auto& [name, bytes] : contents.values) {
    inventory.blobs.push_back(
        {name, BlobKind::value, 0, std::ssize(inventory.values), std::ssize(bytes), checksum(bytes)});
    inventory.values.insert(inventory.values.end(), bytes.begin(), bytes.end());
  }
  inventory.skipped = std::move(contents.skipped);
  std::ranges::sort(inventory.skipped);
  inventory.metadata.step = source.step;
  inventory.metadata.metrics = std::move(contents.metrics);
  return inventory;
}

}  // namespace meshckpt::internal
