#pragma once

#include <iterator>
#include <utility>
#include <vector>

namespace meshckpt::internal {

/// Merges the sorted `from` into the sorted `into`. Of two items with equal keys, `join(kept, other)` makes one.
template <class T, class Key, class Join>
void merge_sorted(std::vector<T>& into, std::vector<T> from, Key key, Join join) {
  std::vector<T> merged;
  merged.reserve(into.size());
  auto other = from.begin();
  for (T& kept : into) {
    for (; other != from.end() && key(*other) < key(kept); ++other) merged.push_back(std::move(*other));
    if (other != from.end() && key(*other) == key(kept)) join(kept, *other++);
    merged.push_back(std::move(kept));
  }
  merged.insert(merged.end(), std::make_move_iterator(other), std::make_move_iterator(from.end()));
  into = std::move(merged);
}

}  // namespace meshckpt::internal
