#include "input.hpp"

#include <cmath>
#include <numeric>
#include <utility>

#include "random.hpp"

namespace train {
namespace {

constexpr std::int64_t examples_per_feed = 250;
constexpr std::uint64_t example_stream = 1;
constexpr std::uint64_t teacher_stream = 2;
constexpr std::uint64_t shuffle_stream = 3;

/// A random input, and what a fixed non-linear function makes of it.
Example generate_example(std::int64_t index) {
  Example example{};
  Random inputs(example_stream, index);
  for (float& value : example.input) value = inputs.symmetric();
  Random teacher(teacher_stream, 0);
  for (float& target : example.target) {
    float sum = 0;
    for (const float value : example.input) sum += value * teacher.symmetric();
    target = std::sin(sum);
  }
  return example;
}

}  // namespace

Feed::Feed(std::int64_t id) : id_(id), order_(examples_per_feed) {
  start_epoch(0);
}

void Feed::start_epoch(std::int64_t epoch) {
  epoch_ = epoch;
  position_ = 0;
  std::iota(order_.begin(), order_.end(), id_ * examples_per_feed);
  // Not std::shuffle, whose order may differ between the library that saved and the one that restores.
  Random random(shuffle_stream, epoch * feed_count + id_);
  for (std::size_t left = order_.size(); left > 1; --left) std::swap(order_[left - 1], order_[random.next() % left]);
}

Example Feed::next() {
  if (position_ >= order_.size()) start_epoch(epoch_ + 1);
  return generate_example(order_[position_++]);
}

meshckpt::Bytes Feed::get_state() const {
  return meshckpt::Value::map({{"epoch", epoch_}, {"position", position_}}).encode();
}

void Feed::set_state(std::span<const std::byte> state) {
  const auto stored = meshckpt::Value::decode(state);
  start_epoch(stored.at("epoch").as_int64());
  position_ = stored.at("position").as_uint64();
}

std::vector<Feed> feeds_of(const meshckpt::Mesh& mesh) {
  std::vector<Feed> feeds;
  for (std::int64_t id = mesh.coordinate("data"); id < feed_count; id += mesh.axis_size("data")) feeds.emplace_back(id);
  return feeds;
}

std::vector<Example> next_batch(std::vector<Feed>& feeds) {
  std::vector<Example> batch;
  for (Feed& feed : feeds) {
    for (std::int64_t i = 0; i < examples_per_feed_and_step; ++i) batch.push_back(feed.next());
  }
  return batch;
}

}  // namespace train
