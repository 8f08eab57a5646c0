#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <meshckpt/meshckpt.hpp>

namespace train {

inline constexpr std::int64_t input_width = 16;
inline constexpr std::int64_t output_width = 4;

/// The data is cut into this many feeds whatever the number of ranks, so a resized job trains on the same batches.
inline constexpr std::int64_t feed_count = 12;
inline constexpr std::int64_t examples_per_feed_and_step = 4;
inline constexpr std::int64_t global_batch = feed_count * examples_per_feed_and_step;

struct Example {
  std::array<float, input_width> input;
  std::array<float, output_width> target;
};

/// One part of a generated data set, read in a new random order in each epoch.
class Feed : public meshckpt::Savable {
 public:
  explicit Feed(std::int64_t id);

  [[nodiscard]] std::int64_t id() const { return id_; }
  Example next();

  [[nodiscard]] meshckpt::Bytes get_state() const override;
  void set_state(std::span<const std::byte> state) override;

 private:
  void start_epoch(std::int64_t epoch);

  std::int64_t id_;
  std::int64_t epoch_ = 0;
  std::size_t position_ = 0;
  std::vector<std::int64_t> order_;
};

/// The feeds of this rank. Ranks along the model axis share theirs.
[[nodiscard]] std::vector<Feed> feeds_of(const meshckpt::Mesh& mesh);
[[nodiscard]] std::vector<Example> next_batch(std::vector<Feed>& feeds);

}  // namespace train
