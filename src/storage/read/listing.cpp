#include "storage/read/listing.hpp"

#include <algorithm>

#include "storage/format/format.hpp"
#include "storage/format/stored_elsewhere.hpp"
#include "storage/posix/file_system.hpp"
#include "storage/read/source_reader.hpp"
#include "storage/sources/checkpoint_source.hpp"
#include "storage/sources/read_inventory.hpp"

namespace meshckpt::internal {
namespace {

std::shared_ptr<const Listing> offered_for(MeshContext& mesh, const std::filesystem::path& path) {
  const auto found = mesh.kept().offered_listings.find(path);
  return found == mesh.kept().offered_listings.end() ? nullptr : found->second;
}

/// After a failure the rest are left to whoever asks for them.
decltype(Listing::values) read_small_values(const Inventory& inventory) {
  decltype(Listing::values) values;
  if (inventory.kind == SourceKind::foreign) return values;  // the inventory has them
  SourceReader reader(inventory);
  std::int64_t room = 16 * mib;
  FirstFailure().attempt([&] {
    for (const StoredBlob& blob : inventory.blobs) {
      if (blob.kind != BlobKind::value || blob.bytes > std::min(room, 256 * kib)) continue;
      values.emplace(blob.name, reader.read(blob));
      room -= blob.bytes;
    }
  });
  return values;
}

/// Adds the checksums, if `path` is still the very checkpoint of `inventory`. Any trouble is for a new listing to name.
bool complete_if_unchanged(const std::filesystem::path& path, const Inventory& inventory, Listing& listing) {
  bool is_unchanged = false;
  FirstFailure().attempt([&] {
    await_current_source(path);
    const std::optional<std::filesystem::path> folder = find_checkpoint(path);
    if (!folder || std::filesystem::absolute(*folder / format::main_file) != inventory.files.front().path) return;
    for (const StoredFile& listed : inventory.files) {
      const File file = File::open_to_read(listed.path);
      const StoredFile found = identify(file);
      if (found.bytes != listed.bytes || found.header_checksum != listed.header_checksum) return;
      if (&listed != inventory.files.data()) continue;
      listing.checksums = checksums_by_tensor(inventory, read_block_checksums(file, inventory));
    }
    if (!is_on_local_storage(path)) require_on_server(inventory);
    is_unchanged = true;
  });
  return is_unchanged;
}

/// Listing a foreign source is slow, so one that was listed a moment ago serves again if its files are as they were.
bool has_same_files(const std::filesystem::path& path, const Listing& earlier) {
  bool is_unchanged = false;
  FirstFailure().attempt([&] {
    is_unchanged = path == earlier.path && std::ranges::all_of(earlier.inventory->files, [](const StoredFile& listed) {
                     const StoredFile found = identify(File::open_to_read(listed.path));
                     return StoredFile::fields(found) == StoredFile::fields(listed);
                   });
  });
  return is_unchanged;
}

}  // namespace

ListingOffer::ListingOffer(MeshContext& mesh, std::filesystem::path path, std::shared_ptr<const Listing> listing)
    : mesh_(mesh), path_(std::move(path)) {
  mesh_.kept().offered_listings[path_] = std::move(listing);
}

ListingOffer::~ListingOffer() {
  mesh_.kept().offered_listings.erase(path_);
}

ByBlock<std::uint64_t> checksums_by_tensor(const Inventory& inventory, std::span<const std::uint64_t> all) {
  ByBlock<std::uint64_t> by_tensor;
  for (std::uint32_t tensor = 0; tensor < inventory.tensors.size() && !all.empty(); ++tensor) {
    const auto own = checksums_of({tensor, 0, inventory.tensors[tensor].bytes()}, inventory, all);
    by_tensor.emplace_hint(by_tensor.end(), tensor, std::vector(own.begin(), own.end()));
  }
  return by_tensor;
}

Inventory abridge(Inventory inventory, Listing& listing) {
  listing.checksums = checksums_by_tensor(inventory, std::exchange(inventory.checksums, {}));
  listing.all_blobs = std::exchange(inventory.blobs, {});
  for (const StoredBlob& blob : listing.all_blobs) {
    if (inventory.blobs.empty() || inventory.blobs.back().name != blob.name) inventory.blobs.push_back(blob);
  }
  inventory.is_abridged = inventory.blobs.size() < listing.all_blobs.size();
  return inventory;
}

Inventory with_absolute_paths(Inventory inventory) {
  for (StoredFile& file : inventory.files) file.path = std::filesystem::absolute(file.path).string();
  return inventory;
}

std::shared_ptr<const Listing> list_for_readers(MeshContext& mesh, const std::filesystem::path& path) {
  if (auto offered = offered_for(mesh, path)) return offered;
  mesh.kept().listing.reset();
  const auto listing = std::make_shared<Listing>();
  auto [inventory, values] = mesh.channel().from_root("list the entries", [&] {
    Inventory abridged = abridge(with_absolute_paths(read_inventory(path, Detail::listing)), *listing);
    auto small_values = read_small_values(abridged);
    return std::pair(std::move(abridged), std::move(small_values));
  });
  listing->inventory = std::make_shared<const Inventory>(std::move(inventory));
  listing->path = path;
  listing->values = std::move(values);
  mesh.kept().listing = listing;
  return listing;
}

void make_all_blobs_readable(Channel& channel, const Listing& listing) {
  if (listing.inventory->elsewhere) listing.inventory->elsewhere->bring_all(channel, listing.all_blobs);
}

Listing list_to_restore(MeshContext& mesh, const std::filesystem::path& path) {
  if (const auto offered = offered_for(mesh, path)) return *offered;
  Channel& channel = mesh.channel();
  const std::shared_ptr<const Listing> earlier = std::exchange(mesh.kept().listing, {}).lock();
  const bool all_have_one = !channel.on_any_rank(!earlier);
  Listing listing;
  std::optional<Inventory> listed = channel.from_root("read the metadata", [&]() -> std::optional<Inventory> {
    const auto is_a = [&](SourceKind kind) { return all_have_one && earlier->inventory->kind == kind; };
    if ((is_a(SourceKind::checkpoint) && complete_if_unchanged(path, *earlier->inventory, listing)) ||
        (is_a(SourceKind::foreign) && has_same_files(path, *earlier))) {
      listing.all_blobs = earlier->all_blobs;
      return std::nullopt;
    }
    return abridge(read_inventory(path, Detail::checksums), listing);
  });
  listing.inventory = listed ? std::make_shared<const Inventory>(std::move(*listed)) : earlier->inventory;
  return listing;
}

}  // namespace meshckpt::internal
