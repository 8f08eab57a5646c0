#pragma once

#include <deque>
#include <string>
#include <vector>

#include "comm/mesh_context.hpp"
#include "harness/harness.hpp"

namespace meshckpt::test {

/// Entries of every kind but tensors, some empty, with a manifest of many pages. Feeds are shared by ranks near and
/// far.
class ManyBlobs {
 public:
  explicit ManyBlobs(State& state) {
    for (int entry = 0; entry < 50; ++entry) {
      const std::string suffix = "/" + std::to_string(entry);
      const auto text_for = [&](int key) { return std::string(entry * (key % 3) * 11, static_cast<char>('a' + key)); };
      state.add_per_rank("own" + suffix, add(text_for(rank())));
      state.add_feed("near" + suffix, rank() / 2, add(text_for(rank() / 2)));
      state.add_feed("far" + suffix, -(rank() % 3), add(text_for(rank() % 3)));
      if (entry % 2 == 0 || rank() == entry % ranks()) state.add("value" + suffix, &add("value" + suffix).text);
    }
  }

  void poison() {
    for (TextSavable& object : objects_) object.text = "poison";
  }

  [[nodiscard]] bool is_whole() const { return std::ranges::equal(objects_, expected_, {}, &TextSavable::text); }

 private:
  TextSavable& add(const std::string& text) { return objects_.emplace_back(expected_.emplace_back(text)); }

  std::deque<TextSavable> objects_;
  std::vector<std::string> expected_;
};

/// Makes these few ranks list their blobs as a job of thousands does.
inline void list_in_groups_of(int ranks, const Mesh& mesh) {
  internal::MeshContext::of(mesh).set_ranks_per_lister(ranks);
}

}  // namespace meshckpt::test
