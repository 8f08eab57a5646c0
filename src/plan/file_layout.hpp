#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "meshckpt/storage_options.hpp"
#include "plan/catalog.hpp"
#include "plan/crews.hpp"
#include "plan/plan.hpp"

namespace meshckpt::internal {

struct FileLayout {
  struct File {
    /// A position in `groups`.
    std::uint32_t group = 0;
    bool frozen = false;
    /// Where its tensors end; aligned.
    std::int64_t data_end = 0;
    /// Which part of the group writes it.
    Crew crew = {};
    /// The positions of its rounds. No rank writes two files whose positions overlap.
    std::int64_t start = 0;
    std::int64_t end = 0;
  };

  struct Place {
    std::uint32_t file = 0;
    std::int64_t offset = 0;
    /// The number of the tensor's first block among all.
    std::int64_t first_block = 0;
  };

  /// Also where the tensors of each file begin.
  std::int64_t alignment = 0;
  /// The sets of ranks that write files together: a pipeline stage, say.
  std::vector<RankSet> groups;
  /// state.h5 first, and those of frozen tensors last.
  std::vector<File> files;
  /// By tensor.
  std::vector<Place> places;
};

/// For a group's tensors of so many bytes.
using ChooseSpread = std::function<Spread(const RankSet& group, std::int64_t bytes)>;

/// Puts every tensor at its place in a file, and fills in the tensors and the units of `plan` to match. Units start at
/// multiples of the alignment, and the first such range of a file is left for its header.
///
/// Every rank computes the same from the catalog, so no offsets are sent.
[[nodiscard]] FileLayout lay_out_files(const Catalog& catalog, int ranks, const StorageOptions& options, Plan& plan,
                                       const ChooseSpread& choose_spread);

}  // namespace meshckpt::internal
