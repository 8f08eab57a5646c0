#include "meshckpt/reader.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "comm/mesh_context.hpp"
#include "geometry/shape.hpp"
#include "storage/format/stored_elsewhere.hpp"
#include "storage/read/listing.hpp"
#include "storage/read/reader_access.hpp"
#include "storage/read/tensor_bytes.hpp"
#include "storage/sources/checkpoint_source.hpp"
#include "storage/sources/read_inventory.hpp"

namespace meshckpt {
namespace internal {

struct ReaderContents {
  explicit ReaderContents(std::shared_ptr<const Inventory> listed) : inventory(std::move(listed)), blobs(*inventory) {
    tensors.reserve(inventory->tensors.size());
    for (const StoredTensor& tensor : inventory->tensors) tensors.push_back(tensor.info);
  }

  [[noreturn]] static void missing(std::string_view what, std::string_view name, std::span<const std::string> names) {
    const auto closest = closest_name(name, names);
    fail_on(std::string(name), ErrorCode::not_found, "no such {} is stored{}", what,
            closest ? " (closest: " + *closest + ")" : "");
  }

  [[nodiscard]] std::uint32_t position_of(std::string_view name) const {
    if (const auto position = inventory->find_tensor(name)) return *position;
    std::vector<std::string> names;
    names.reserve(tensors.size());
    for (const TensorInfo& tensor : tensors) names.push_back(tensor.name);
    missing("tensor", name, names);
  }

  [[nodiscard]] std::vector<std::string> names_of(BlobKind kind) const {
    std::vector<std::string> names;
    for (const StoredBlob& blob : inventory->blobs) {
      if (blob.kind == kind && (names.empty() || names.back() != blob.name)) names.push_back(blob.name);
    }
    return names;
  }

  [[nodiscard]] std::span<const StoredBlob> listed_blobs(BlobKind kind, std::string_view what,
                                                         std::string_view name) const {
    const std::span<const StoredBlob> found = inventory->find_blobs(name);
    if (found.empty() || found[0].kind != kind) missing(what, name, names_of(kind));
    return found;
  }

  [[nodiscard]] std::span<const StoredBlob> all_blobs() {
    if (inventory->elsewhere) return inventory->elsewhere->all_blobs();
    if (!with_all_blobs) with_all_blobs = reread(Detail::summary);
    return with_all_blobs->blobs;
  }

  template <class Key>
  [[nodiscard]] std::map<Key, Bytes> read_blobs(BlobKind kind, std::string_view what, std::string_view name) {
    std::span<const StoredBlob> found = listed_blobs(kind, what, name);
    if (kind != BlobKind::value && inventory->is_abridged) found = blobs_named(name, all_blobs());
    std::map<Key, Bytes> all;
    for (const StoredBlob& blob : found) all.emplace(narrow<Key>(blob.key), blobs.read(blob));
    return all;
  }

  TensorBytes& tensor_bytes() {
    if (!bytes) {
      const bool lacks_checksums = inventory->kind == SourceKind::checkpoint && inventory->checksums.empty();
      with_checksums = lacks_checksums ? reread(Detail::checksums) : inventory;
      bytes = std::make_unique<TensorBytes>(*with_checksums);
    }
    return *bytes;
  }

  [[nodiscard]] std::shared_ptr<const Inventory> reread(Detail detail) const {
    return ListedFiles(*inventory).read(0, [&](const File& main) {
      auto again = std::make_shared<const Inventory>(
          read_checkpoint_inventory(main.path().parent_path(), detail, main.caching()));
      if (again->files[0].header_checksum == inventory->files[0].header_checksum) return again;
      fail_on(main.path(), ErrorCode::not_found, "the checkpoint was replaced after it was opened: open it again");
    });
  }

  std::shared_ptr<const Inventory> inventory;
  std::vector<TensorInfo> tensors;
  SourceReader blobs;
  /// If the ranks opened it together.
  std::shared_ptr<const Listing> listing;
  std::shared_ptr<const Inventory> with_all_blobs;
  /// These two are made at the first read of a tensor.
  std::shared_ptr<const Inventory> with_checksums;
  std::unique_ptr<TensorBytes> bytes;
};

}  // namespace internal

Reader internal::ReaderAccess::over(std::shared_ptr<const Inventory> inventory) {
  Reader reader;
  reader.contents_ = std::make_shared<internal::ReaderContents>(std::move(inventory));
  return reader;
}

const internal::Inventory& internal::ReaderAccess::inventory_of(const Reader& reader) {
  return *reader.contents_->inventory;
}

Reader internal::ReaderAccess::together(const Mesh& mesh, const std::filesystem::path& path, bool reads_all_blobs) {
  return doing("read " + path.string(), [&] {
    Channel& channel = MeshContext::of(mesh).channel();
    auto listing = list_for_readers(MeshContext::of(mesh), path);
    if (listing->inventory->elsewhere) {
      channel.together("open a local step", [&] { reads_all_blobs = channel.on_any_rank(reads_all_blobs); });
      if (reads_all_blobs) make_all_blobs_readable(channel, *listing);
    }
    Reader reader = over(listing->inventory);
    reader.contents_->listing = std::move(listing);
    return reader;
  });
}

Bytes internal::ReaderAccess::first_feed(const Reader& reader, std::string_view name) {
  return reader.contents_->blobs.read(reader.contents_->listed_blobs(BlobKind::feed, "feed state", name).front());
}

Reader::Reader(const std::filesystem::path& path) {
  using namespace internal;
  doing("read " + path.string(), [&] {
    contents_ = std::make_shared<ReaderContents>(
        std::make_shared<const Inventory>(with_absolute_paths(read_inventory(path, Detail::listing))));
  });
}

Reader::Reader(const Mesh& mesh, const std::filesystem::path& path)
    : Reader(internal::ReaderAccess::together(mesh, path, true)) {}

const Metadata& Reader::metadata() const noexcept {
  return contents_->inventory->metadata;
}

const std::vector<TensorInfo>& Reader::tensors() const noexcept {
  return contents_->tensors;
}

const TensorInfo& Reader::tensor(std::string_view name) const {
  return contents_->tensors[contents_->position_of(name)];
}

void Reader::read(std::string_view name, const Box& box, std::span<std::byte> out) const {
  const std::uint32_t position = contents_->position_of(name);
  const TensorInfo& info = contents_->tensors[position];
  internal::doing("read " + info.name, [&] {
    internal::check_box(box, info.shape);
    if (const std::int64_t bytes = box.size() * info.element_bytes; bytes != std::ssize(out)) {
      internal::fail(ErrorCode::invalid_argument, "{} of {} is {} bytes, but the buffer has {}", to_string(box),
                     info.dtype_name, bytes, out.size());
    }
    if (!out.empty()) contents_->tensor_bytes().read(position, box, out);
  });
}

std::vector<std::string> Reader::value_names() const {
  return contents_->names_of(internal::BlobKind::value);
}

Value Reader::value(std::string_view name) const {
  if (const auto& listing = contents_->listing) {
    if (const auto shared = listing->values.find(name); shared != listing->values.end())
      return Value::decode(shared->second);
  }
  return Value::decode(contents_->read_blobs<std::int64_t>(internal::BlobKind::value, "value", name).begin()->second);
}

std::vector<std::string> Reader::per_rank_names() const {
  return contents_->names_of(internal::BlobKind::per_rank);
}

std::map<int, Bytes> Reader::per_rank(std::string_view name) const {
  return contents_->read_blobs<int>(internal::BlobKind::per_rank, "per-rank state", name);
}

std::vector<std::string> Reader::feed_names() const {
  return contents_->names_of(internal::BlobKind::feed);
}

std::map<std::int64_t, Bytes> Reader::feeds(std::string_view name) const {
  return contents_->read_blobs<std::int64_t>(internal::BlobKind::feed, "feed state", name);
}

const std::vector<std::string>& Reader::skipped() const noexcept {
  return contents_->inventory->skipped;
}

}  // namespace meshckpt
