#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "base/lanes.hpp"
#include "comm/mesh_context.hpp"
#include "device/copier.hpp"
#include "device/host_buffer.hpp"

namespace meshckpt::internal {

/// Hashes the elements of views, in any memory and with any strides. Several threads hash while the next are copied.
class Fingerprinter {
 public:
  explicit Fingerprinter(MeshContext& mesh);

  /// Equal for views of equal shapes and bits, however they lie in memory. It may be called once.
  [[nodiscard]] std::vector<std::uint64_t> of_each(std::span<const View> views);

 private:
  /// Slices that are copied and hashed together, each with the place for its hash.
  struct Batch {
    std::vector<std::pair<std::span<const std::byte>, std::uint64_t*>> slices;
    std::int64_t bytes = 0;
    Copier::Ticket copied;
    Job hashed;

    void hash() const;
  };

  void add_slice(const View& view, std::int64_t begin, std::int64_t end, std::uint64_t& hash);
  void begin_batch();
  void hash_oldest();
  [[nodiscard]] Batch& batch(std::size_t number) { return batches_.at(number % batches_.size()); }

  Channel& channel_;
  Copier copier_;
  HostBuffer scratch_;
  std::vector<std::uint64_t> slice_hashes_;
  Lanes lanes_;
  /// They take turns. Last, so that their jobs end first.
  std::array<Batch, 8> batches_;
  /// The numbers of the batch that is being filled, and of the oldest that no thread has been given.
  std::size_t filling_ = 0;
  std::size_t oldest_ = 0;
};

}  // namespace meshckpt::internal
