#pragma once

#include <span>
#include <vector>

#include "plan/chunks.hpp"

/// Who keeps the copies of a chunk in the local tier, and who reads it back.
namespace meshckpt::internal {

/// The hosts of a job in a circle, along which each rank has a *partner* on every other host.
class HostRing {
 public:
  /// `nodes` gives every rank a number that it shares with the others on its host.
  explicit HostRing(std::span<const int> nodes);

  [[nodiscard]] int hosts() const noexcept { return static_cast<int>(members_.size()); }
  [[nodiscard]] int host_of(int rank) const { return places_[rank].host; }
  /// The rank that has the same place on the host `distance` further on.
  [[nodiscard]] int partner(int rank, int distance) const;
  /// The nearest partners of `owner` that it takes, beside itself and `twins`, to have `copies` on different hosts.
  [[nodiscard]] std::vector<int> partners_needed(int owner, std::span<const int> twins, int copies) const;

 private:
  struct Place {
    int host = 0;
    std::size_t on_host = 0;
  };

  std::vector<std::vector<int>> members_;
  std::vector<Place> places_;
};

/// Has twins on other hosts gather each chunk too, until there are `copies` of it or no such twins are left.
void add_twin_copies(std::vector<Chunk>& chunks, const HostRing& ring, int copies);

/// Gives each chunk that only some ranks can read to one of those, and if possible to one that wants most of it.
void give_to_readers(std::vector<Chunk>& chunks, const Unit& unit, const PlanRules& rules);

}  // namespace meshckpt::internal
