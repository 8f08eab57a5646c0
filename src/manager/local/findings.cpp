#include "manager/local/findings.hpp"

#include <algorithm>
#include <iterator>

#include "storage/format/documents.hpp"

namespace meshckpt::internal {
namespace {

std::string join_manifest(const StepDescription& description, const std::map<std::int64_t, std::string>& start) {
  std::string text;
  for (const auto& [offset, stretch] : start) {
    if (offset == std::ssize(text)) text += stretch;
  }
  if (std::ssize(text) != description.manifest_offset) fail(ErrorCode::corrupt, "they lack a part of its manifest");
  text += description.manifest;
  return text;
}

}  // namespace

int BlobHolders::of(const StoredBlob& blob) const {
  const auto after = ranks.upper_bound(blob.offset);
  return after == ranks.begin() ? 0 : std::prev(after)->second;
}

std::vector<std::vector<StoredBlob>> BlobHolders::by_rank(std::span<const StoredBlob> blobs, int rank_count) const {
  std::vector<std::vector<StoredBlob>> held(rank_count);
  for (const StoredBlob& blob : blobs) held[of(blob)].push_back(blob);
  return held;
}

void Findings::add(const StepNotes& found, int rank) {
  notes.merge({found.description, {}, found.manifest_start});
  for (const auto& [offset, bytes] : found.blobs) holders.ranks.emplace(offset, rank);
}

void Findings::merge(Findings higher) {
  std::ranges::move(higher.troubles, std::back_inserter(troubles));
  notes.merge(std::move(higher.notes));
  holders.ranks.merge(higher.holders.ranks);
}

Inventory Findings::inventory() const {
  if (!notes.description) fail(ErrorCode::corrupt, "none of them has its index");
  Index index = parse_index(notes.description->index);
  Manifest manifest = parse_manifest(join_manifest(*notes.description, notes.manifest_start));
  Inventory listed;
  listed.kind = SourceKind::local_step;
  listed.metadata = std::move(manifest.metadata);
  listed.blobs = std::move(manifest.blobs);
  listed.tensors = std::move(index.tensors);
  listed.block_bytes = index.block_bytes;
  return listed;
}

bool have_same_entries(const Inventory& one, const Inventory& other) {
  const auto tensor_terms = [](const StoredTensor& it) { return std::tie(it.info.name, it.info.shape, it.info.dtype); };
  const auto blob_terms = [](const StoredBlob& it) { return std::tie(it.name, it.kind, it.key, it.checksum); };
  return one.block_bytes == other.block_bytes && one.metadata.ranks == other.metadata.ranks &&
         std::ranges::equal(one.tensors, other.tensors, {}, tensor_terms, tensor_terms) &&
         std::ranges::equal(one.blobs, other.blobs, {}, blob_terms, blob_terms);
}

}  // namespace meshckpt::internal
