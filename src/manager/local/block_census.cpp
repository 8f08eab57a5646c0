#include "manager/local/block_census.hpp"

#include <algorithm>

#include "storage/format/documents.hpp"

namespace meshckpt::internal {
namespace {

std::string join_manifest(const StepDescription& description, const std::map<std::int64_t, std::string>& start) {
  std::string text;
  for (const auto& [offset, stretch] : start) {
    if (offset == std::ssize(text)) text += stretch;
  }
  if (std::ssize(text) != description.manifest_offset) fail(ErrorCode::corrupt, "they lack a part of its manifest");
  return text + description.manifest;
}

}  // namespace

int BlobHolders::of(const StoredBlob& blob) const {
  const auto after = ranks.upper_bound(blob.offset);
  return after == ranks.begin() ? 0 : std::prev(after)->second;
}

void Findings::merge(Findings higher) {
  std::ranges::move(higher.files, std::back_inserter(files));
  std::ranges::move(higher.troubles, std::back_inserter(troubles));
  notes.merge(std::move(higher.notes));
  holders.ranks.merge(higher.holders.ranks);
}

/// `visit` gets the file, the block as an extent, its number in the step, and its position in the file's lists.
template <class Visit>
void BlockCensus::for_each_found_block(Visit visit) const {
  const std::int64_t block_bytes = inventory_.block_bytes;
  for (const FoundFile& file : files_) {
    std::size_t position = 0;
    for (const LocalExtent& extent : file.extents) {
      const Span& span = extent.span;
      const bool fits = span.tensor < inventory_.tensors.size() &&
                        span.end <= inventory_.tensors[span.tensor].bytes() &&
                        position + ceil_div(span.bytes(), block_bytes) <= file.checksums.size();
      if (!fits) fail(ErrorCode::corrupt, "its files do not fit its index");
      extent.for_each_block(block_bytes, [&](const LocalExtent& block) {
        visit(file, block, inventory_.tensors[span.tensor].first_block + block.span.begin / block_bytes, position++);
      });
    }
  }
}

BlockCensus::BlockCensus(Findings findings) : files_(std::move(findings.files)), holders_(std::move(findings.holders)) {
  if (!findings.notes.description) fail(ErrorCode::corrupt, "none of them has its index");
  Index index = parse_index(findings.notes.description->index);
  Manifest manifest = parse_manifest(join_manifest(*findings.notes.description, findings.notes.manifest_start));
  inventory_.kind = SourceKind::local_step;
  inventory_.metadata = std::move(manifest.metadata);
  inventory_.blobs = std::move(manifest.blobs);
  inventory_.tensors = std::move(index.tensors);
  inventory_.block_bytes = index.block_bytes;
  inventory_.checksums.resize(index.block_count);
  is_known_.resize(index.block_count);
  is_present_.resize(index.block_count);
  for_each_found_block(
      [this](const FoundFile& file, const LocalExtent& /*extent*/, std::int64_t block, std::size_t at) {
        if (is_known_[block] && inventory_.checksums[block] != file.checksums[at]) {
          fail(ErrorCode::corrupt, "its files contradict each other");
        }
        inventory_.checksums[block] = file.checksums[at];
        is_known_[block] = true;
        if (file.is_sound[at] != 0) is_present_[block] = true;
      });
}

std::vector<std::vector<StoredBlob>> BlockCensus::blobs_by_holder(int ranks) const {
  std::vector<std::vector<StoredBlob>> blobs(ranks);
  for (const StoredBlob& blob : inventory_.blobs) blobs[holders_.of(blob)].push_back(blob);
  return blobs;
}

void BlockCensus::require_all_blocks() const {
  const std::int64_t first = std::find(is_present_.begin(), is_present_.end(), false) - is_present_.begin();
  if (first == std::ssize(is_present_)) return;
  const auto after = std::ranges::upper_bound(inventory_.tensors, first, {}, &StoredTensor::first_block);
  fail(ErrorCode::corrupt, "{} of its {} blocks have no sound copy on them, the first in {}",
       std::count(is_present_.begin(), is_present_.end(), false), is_present_.size(), std::prev(after)->info.name);
}

bool BlockCensus::agrees_with(const Inventory& checkpoint) {
  const auto tensor_terms = [](const StoredTensor& it) { return std::tie(it.info.name, it.info.shape, it.info.dtype); };
  const auto blob_terms = [](const StoredBlob& it) { return std::tie(it.name, it.kind, it.key, it.checksum); };
  if (checkpoint.block_bytes != inventory_.block_bytes || checkpoint.metadata.ranks != inventory_.metadata.ranks ||
      !std::ranges::equal(checkpoint.tensors, inventory_.tensors, {}, tensor_terms, tensor_terms) ||
      !std::ranges::equal(checkpoint.blobs, inventory_.blobs, {}, blob_terms, blob_terms)) {
    return false;
  }
  for (std::size_t block = 0; block < is_known_.size(); ++block) {
    if (is_known_[block] && inventory_.checksums[block] != checkpoint.checksums[block]) return false;
  }
  inventory_.checksums = checkpoint.checksums;
  return true;
}

std::vector<std::uint32_t> BlockCensus::sort_by_readers(std::span<const int> folders,
                                                        std::vector<std::vector<int>>& reader_sets) const {
  std::map<int, std::vector<int>> ranks_by_folder;
  for (int rank = 0; rank < std::ssize(folders); ++rank) ranks_by_folder[folders[rank]].push_back(rank);
  reader_sets.assign(1, {});
  // By a set and a folder, the set that has that folder's ranks too.
  std::map<std::pair<std::uint32_t, int>, std::uint32_t> unions;
  std::vector<std::uint32_t> sets(is_present_.size());
  for_each_found_block([&](const FoundFile& file, const LocalExtent& /*extent*/, std::int64_t block, std::size_t at) {
    if (file.is_sound[at] == 0) return;
    const auto [grown, is_new] = unions.try_emplace({sets[block], folders[file.rank]}, reader_sets.size());
    if (is_new) {
      std::vector<int> ranks;
      std::ranges::set_union(reader_sets[sets[block]], ranks_by_folder[folders[file.rank]], std::back_inserter(ranks));
      reader_sets.push_back(std::move(ranks));
    }
    sets[block] = grown->second;
  });
  return sets;
}

std::vector<std::vector<BlockCensus::Share>> BlockCensus::share_out(int ranks) const {
  std::vector<std::vector<Share>> shares(ranks);
  std::vector<bool> is_taken(is_present_.size());
  for (const bool takes_copies : {false, true}) {
    for_each_found_block([&](const FoundFile& file, const LocalExtent& extent, std::int64_t block, std::size_t at) {
      if (extent.is_copy != takes_copies || file.is_sound[at] == 0 || is_taken[block]) return;
      is_taken[block] = true;
      std::vector<Share>& own = shares[file.rank];
      const auto continues = [&](const Share& last) {
        return last.file == file.file && last.extent.offset + last.extent.span.bytes() == extent.offset &&
               last.extent.span.tensor == extent.span.tensor && last.extent.span.end == extent.span.begin;
      };
      if (own.empty() || !continues(own.back())) own.push_back({file.file, extent, {}});
      own.back().extent.span.end = extent.span.end;
      own.back().checksums.push_back(file.checksums[at]);
    });
  }
  return shares;
}

}  // namespace meshckpt::internal
