#pragma once

#include <algorithm>
#include <vector>

#include "comm/channel.hpp"
#include "engine/save/blob_offers.hpp"
#include "plan/mail.hpp"

namespace meshckpt::internal {

/// The ranks that list the blobs of a save, so that in a large job none gets all records. Every `stride`th rank is one.
/// It takes the offers of the ranks up to the next, and lists one stretch of the manifest. All calls are collective.
class Listers {
 public:
  Listers(Channel& channel, int stride) : channel_(channel), stride_(stride) {}

  [[nodiscard]] bool are_several() const noexcept { return channel_.size() > stride_; }
  [[nodiscard]] bool include_this_rank() const noexcept { return channel_.rank() % stride_ == 0; }
  /// On a lister: how many ranks it stands for, from itself on.
  [[nodiscard]] int own_ranks() const noexcept { return std::min(stride_, channel_.size() - channel_.rank()); }

  /// Each lister brings its sorted offers, and gets back those that no lower one has too. Throws if two differ.
  [[nodiscard]] std::vector<BlobOffer> drop_repeats(std::vector<BlobOffer> offers);
  /// After that: each lister gets the offers of its stretch.
  [[nodiscard]] std::vector<BlobOffer> sort(std::vector<BlobOffer> offers);

 private:
  void choose_stretches(const std::vector<BlobOffer>& offers);
  [[nodiscard]] Mail send_to_stretches(std::vector<BlobOffer> offers);

  Channel& channel_;
  int stride_;
  /// Where each stretch but the last one ends. So the first has a record if any has.
  std::vector<BlobOffer> last_offers_;
};

}  // namespace meshckpt::internal
