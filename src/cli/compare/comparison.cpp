#include "cli/compare/comparison.hpp"

#include "cli/terminal/progress.hpp"
#include "plan/share.hpp"
#include "storage/read/tensor_bytes.hpp"

namespace meshckpt::internal::cli {
namespace {

/// The position in `b` of each tensor of `a` that can be compared with one.
using Partners = std::map<std::size_t, std::uint32_t>;

Partners find_partners(const Inventory& a, const Inventory& b) {
  Partners partners;
  for (std::size_t at = 0; at < a.tensors.size(); ++at) {
    const auto partner = b.find_tensor(a.tensors[at].info.name);
    if (partner && comparable(a.tensors[at].info, b.tensors[*partner].info)) partners.emplace(at, *partner);
  }
  return partners;
}

/// The parts of `a`'s tensors that checksums do not show to be equal to `b`'s.
std::vector<Stretch> stretches_in_doubt(const Inventory& a, const Inventory& b, const Partners& partners) {
  const bool checksums_compare = !a.checksums.empty() && !b.checksums.empty() && a.block_bytes == b.block_bytes;
  std::vector<Stretch> doubtful;
  for (const auto& [position, partner] : partners) {
    const StoredTensor& x = a.tensors[position];
    const StoredTensor& y = b.tensors[partner];
    const Stretch whole{position, 0, x.info.bytes()};
    if (!checksums_compare || !same_dtype(x.info, y.info) || a.block_bytes % x.info.element_bytes != 0) {
      doubtful.push_back(whole);
      continue;
    }
    for_each_piece({&whole, 1}, a.block_bytes, [&](const Stretch& block) {
      const std::int64_t index = block.begin / a.block_bytes;
      if (a.checksums[x.first_block + index] == b.checksums[y.first_block + index]) return;
      if (!doubtful.empty() && doubtful.back().item == block.item && doubtful.back().end == block.begin) {
        doubtful.back().end = block.end;
      } else {
        doubtful.push_back(block);
      }
    });
  }
  return doubtful;
}

/// One source's side of a comparison.
class Side {
 public:
  explicit Side(const Inventory& inventory) : inventory_(inventory), bytes_(inventory) {}

  std::span<const std::byte> elements(std::size_t tensor, std::int64_t first, std::int64_t count) {
    const std::int64_t width = inventory_.tensors[tensor].info.element_bytes;
    buffer_.resize(count * width);
    bytes_.read(narrow<std::uint32_t>(tensor), first * width, buffer_);
    return buffer_;
  }

 private:
  const Inventory& inventory_;
  TensorBytes bytes_;
  Bytes buffer_;
};

std::map<std::size_t, ElementDifference> compare_share(const Inventory& a, const Inventory& b, const Partners& partners,
                                                       std::span<const Stretch> share, Team& team) {
  ProgressBar progress(team, "comparing", total_bytes(share));
  Side a_side(a);
  Side b_side(b);
  std::map<std::size_t, ElementDifference> differences;
  for_each_piece(share, mib, [&](const Stretch& piece) {
    const std::uint32_t partner = partners.at(piece.item);
    const TensorInfo& info = a.tensors[piece.item].info;
    // An element counts with the piece that it starts in.
    const std::int64_t first = ceil_div(piece.begin, info.element_bytes);
    const std::int64_t count = ceil_div(piece.end, info.element_bytes) - first;
    ElementDifference found;
    if (count > 0) {
      found.add(info, a_side.elements(piece.item, first, count), b.tensors[partner].info,
                b_side.elements(partner, first, count), first);
    }
    if (found.differing > 0) differences[piece.item].merge(found);
    progress.advance(piece.bytes());
  });
  return differences;
}

}  // namespace

TensorComparison compare_tensors(const Inventory& a, const Inventory& b, Team& team) {
  TensorComparison result;
  team.together("compare", [&] {
    const Partners partners = find_partners(a, b);
    const std::vector<Stretch> doubtful = stretches_in_doubt(a, b, partners);
    result.bytes_read = total_bytes(doubtful);
    result.bytes_skipped = -result.bytes_read;
    for (const auto& [position, partner] : partners) result.bytes_skipped += a.tensors[position].info.bytes();
    const std::vector<Stretch> share = share_of(doubtful, a.block_bytes, team.rank(), team.size());
    result.differences = compare_share(a, b, partners, share, team);
  });
  result.differences = team.merge_all("gather differences", std::move(result.differences), [](auto& all, auto later) {
    for (const auto& [position, difference] : later) all[position].merge(difference);
  });
  return result;
}

}  // namespace meshckpt::internal::cli
