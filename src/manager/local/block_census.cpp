#include "manager/local/block_census.hpp"

#include <algorithm>
#include <iterator>
#include <set>

#include "plan/mail.hpp"

namespace meshckpt::internal {
namespace {

[[noreturn]] void fail_as_misfit() {
  fail(ErrorCode::corrupt, "its files do not fit its index");
}

std::vector<FoundExtent> extents_in(const Mail& mail) {
  std::vector<FoundExtent> all;
  for (const auto& [sender, message] : mail) {
    std::ranges::move(wire::decode<std::vector<FoundExtent>>(message), std::back_inserter(all));
  }
  return all;
}

}  // namespace

/// `visit` gets what was found, one block of it as an extent, that block's number in its tensor, and its checksum.
template <class Visit>
void BlockCensus::for_each_sound_block(Visit visit) const {
  for (const FoundExtent& found : found_) {
    std::size_t at = 0;
    found.extent.for_each_block(block_bytes_, [&](const LocalExtent& block) {
      if (found.is_sound[at] != 0) visit(found, block, block.span.begin / block_bytes_, found.checksums[at]);
      ++at;
    });
  }
}

BlockCensus::BlockCensus(Channel& channel, const Inventory& inventory, std::vector<FoundExtent> found)
    : channel_(channel) {
  std::tie(block_bytes_, tensor_bytes_) = channel.from_root("list the local tensors", [&] {
    std::vector<std::int64_t> bytes(inventory.tensors.size());
    std::ranges::transform(inventory.tensors, bytes.begin(), &StoredTensor::bytes);
    return std::pair(inventory.block_bytes, std::move(bytes));
  });
  const Mail mail = channel.deliver("report the local blocks", [&] {
    std::map<int, std::vector<FoundExtent>> by_counter;
    for (FoundExtent& each : found) {
      if (each.extent.span.tensor >= tensor_bytes_.size()) fail_as_misfit();
      by_counter[counter_of(each.extent.span.tensor)].push_back(std::move(each));
    }
    return encode_each(std::move(by_counter));
  });
  channel.together("count the local blocks", [&] {
    for (std::uint32_t tensor = 0; tensor < tensor_bytes_.size(); ++tensor) {
      if (counter_of(tensor) == channel.rank()) blocks_[tensor].resize(ceil_div(tensor_bytes_[tensor], block_bytes_));
    }
    found_ = extents_in(mail);
    for (const FoundExtent& each : found_) count(each);
  });
}

int BlockCensus::counter_of(std::uint32_t tensor) const {
  return planning_rank(tensor, tensor_bytes_.size(), channel_.size());
}

void BlockCensus::count(const FoundExtent& found) {
  const Span& span = found.extent.span;
  const bool fits = span.begin % block_bytes_ == 0 && span.end <= tensor_bytes_[span.tensor] &&
                    ceil_div(span.bytes(), block_bytes_) == std::ssize(found.checksums);
  if (!fits) fail_as_misfit();
  const std::span<Block> blocks = std::span(blocks_.at(span.tensor)).subspan(span.begin / block_bytes_);
  for (std::size_t at = 0; at < found.checksums.size(); ++at) {
    Block& block = blocks[at];
    if (block.is_known && block.checksum != found.checksums[at])
      fail(ErrorCode::corrupt, "its files contradict each other");
    block = {found.checksums[at], true, block.is_present || found.is_sound[at] != 0};
  }
}

void BlockCensus::require_all_blocks(const Inventory& inventory) const {
  std::map<std::uint32_t, std::int64_t> lacking;
  channel_.together("look for lost blocks", [&] {
    for (const auto& [tensor, blocks] : blocks_) {
      if (const auto lost = std::ranges::count(blocks, false, &Block::is_present)) lacking[tensor] = lost;
    }
    channel_.merge_to_root(lacking, [](auto& lower, auto higher) { lower.merge(higher); });
    if (!channel_.is_root() || lacking.empty()) return;
    std::int64_t lost = 0;
    std::int64_t all = 0;
    for (const auto& [tensor, blocks] : lacking) lost += blocks;
    for (const std::int64_t bytes : tensor_bytes_) all += ceil_div(bytes, block_bytes_);
    fail(ErrorCode::corrupt, "{} of its {} blocks have no sound copy on them, the first in {}", lost, all,
         inventory.tensors[lacking.begin()->first].info.name);
  });
}

bool BlockCensus::agrees_with(ByBlock<std::uint64_t> checksums) {
  const Mail mail = channel_.deliver("tell of the shared step", [&] {
    std::map<int, ByBlock<std::uint64_t>> by_counter;
    for (auto& [tensor, sums] : checksums) by_counter[counter_of(tensor)][tensor] = std::move(sums);
    return encode_each(std::move(by_counter));
  });
  bool differs = false;
  for (const auto& [sender, message] : mail) {
    for (const auto& [tensor, sums] : wire::decode<ByBlock<std::uint64_t>>(message)) {
      std::vector<Block>& blocks = blocks_.at(tensor);
      for (std::size_t at = 0; at < blocks.size(); ++at) {
        differs |= blocks[at].is_known && blocks[at].checksum != sums[at];
        blocks[at].checksum = sums[at];
      }
    }
  }
  channel_.together("compare with the shared step", [&] { differs = channel_.on_any_rank(differs); });
  return !differs;
}

ByBlock<std::uint64_t> BlockCensus::checksums() const {
  ByBlock<std::uint64_t> sums;
  for (const auto& [tensor, blocks] : blocks_) {
    std::ranges::transform(blocks, std::back_inserter(sums[tensor]), &Block::checksum);
  }
  return sums;
}

ByBlock<std::uint32_t> BlockCensus::sort_by_readers(std::span<const int> folders,
                                                    std::vector<std::vector<int>>& reader_sets) const {
  using Folders = std::set<int>;
  ByBlock<Folders> holding;
  for (const auto& [tensor, blocks] : blocks_) holding[tensor].resize(blocks.size());
  for_each_sound_block([&](const FoundExtent& found, const LocalExtent& block, std::int64_t number, std::uint64_t) {
    holding[block.span.tensor][number].insert(folders[found.rank]);
  });
  std::set<Folders> own = {{}};
  for (const auto& [tensor, blocks] : holding) own.insert(blocks.begin(), blocks.end());
  const std::set<Folders> all = channel_.merge_all("number the local readers", std::move(own),
                                                   [](auto& lower, auto higher) { lower.merge(higher); });

  std::map<int, std::vector<int>> ranks_by_folder;
  for (int rank = 0; rank < std::ssize(folders); ++rank) ranks_by_folder[folders[rank]].push_back(rank);
  std::map<Folders, std::uint32_t> numbers;
  for (const Folders& set : all) {
    numbers[set] = static_cast<std::uint32_t>(reader_sets.size());
    std::vector<int>& ranks = reader_sets.emplace_back();
    for (const int folder : set) std::ranges::copy(ranks_by_folder[folder], std::back_inserter(ranks));
    std::ranges::sort(ranks);
  }
  ByBlock<std::uint32_t> sets;
  for (const auto& [tensor, blocks] : holding) {
    std::ranges::transform(blocks, std::back_inserter(sets[tensor]), [&](const Folders& set) { return numbers[set]; });
  }
  return sets;
}

std::vector<FoundExtent> BlockCensus::share_out() const {
  return extents_in(channel_.deliver("share out the local blocks", [&] {
    std::map<int, std::vector<FoundExtent>> shares;
    ByBlock<bool> is_taken;
    for (const auto& [tensor, blocks] : blocks_) is_taken[tensor].resize(blocks.size());
    for (const bool takes_copies : {false, true}) {
      for_each_sound_block(
          [&](const FoundExtent& found, const LocalExtent& block, std::int64_t number, std::uint64_t sum) {
            if (block.is_copy != takes_copies || is_taken[block.span.tensor][number]) return;
            is_taken[block.span.tensor][number] = true;
            std::vector<FoundExtent>& own = shares[found.rank];
            const auto continues = [&](const FoundExtent& last) {
              return last.file == found.file && last.extent.offset + last.extent.span.bytes() == block.offset &&
                     last.extent.span.tensor == block.span.tensor && last.extent.span.end == block.span.begin;
            };
            if (own.empty() || !continues(own.back())) own.push_back({found.rank, found.file, block, {}});
            own.back().extent.span.end = block.span.end;
            own.back().checksums.push_back(sum);
          });
    }
    return encode_each(std::move(shares));
  }));
}

}  // namespace meshckpt::internal
