#pragma once

#include <cstdint>
#include <span>
#include <tuple>
#include <vector>

/// Many ranks have a few bytes each to write, and no two may write within one aligned range. So the bytes go up the
/// channel's tree, with `Channel::pass_up`, until some rank has enough for a range: a *bundle*.
namespace meshckpt::internal {

struct BundlePlace {
  /// Whether this rank writes a bundle, which starts with its own bytes.
  bool keeps = false;
  /// Where its own bytes end up.
  std::int64_t offset = 0;

  static auto fields(auto& s) { return std::tie(s.keeps, s.offset); }
};

struct Bundles {
  /// By rank.
  std::vector<BundlePlace> places;
  /// A multiple of the alignment.
  std::int64_t bytes = 0;
};

/// For ranks with these many bytes. Unless they `may_pass_up`, each keeps its own.
[[nodiscard]] Bundles place_bundles(std::span<const std::int64_t> bytes_by_rank, std::int64_t alignment,
                                    bool may_pass_up);

}  // namespace meshckpt::internal
