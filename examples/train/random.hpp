#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include <meshckpt/meshckpt.hpp>

namespace train {

/// A small generator (SplitMix64) whose whole state is one number.
class Random : public meshckpt::Savable {
 public:
  /// Each pair of `stream` and `index` gives an unrelated sequence.
  Random(std::uint64_t stream, std::uint64_t index) : state_(mix(mix(stream) + index)) {}

  std::uint64_t next() { return mix(state_ += 0x9E3779B97F4A7C15); }
  /// In [-1, 1).
  float symmetric() { return static_cast<float>(next() >> 40) / (1 << 23) - 1; }

  [[nodiscard]] meshckpt::Bytes get_state() const override { return meshckpt::Value(state_).encode(); }
  void set_state(std::span<const std::byte> state) override { state_ = meshckpt::Value::decode(state).as_uint64(); }

 private:
  static std::uint64_t mix(std::uint64_t bits) {
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    return bits ^ (bits >> 31);
  }

  std::uint64_t state_;
};

}  // namespace train
