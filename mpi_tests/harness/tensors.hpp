#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <ostream>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "meshckpt/state.hpp"

namespace meshckpt {

// GoogleTest finds these by their name.
void PrintTo(const Box& box, std::ostream* out);
void PrintTo(const Value& value, std::ostream* out);
void PrintTo(DType dtype, std::ostream* out);

namespace test {

inline constexpr std::byte poison_byte{0xA5};

[[nodiscard]] std::vector<DType> all_dtypes();

/// The elements of `box`, row-major, of a tensor whose bits depend only on `seed` and each element's global index.
/// Any bit pattern may occur, NaNs too; a bool is 0 or 1.
[[nodiscard]] Bytes pattern(DType dtype, const Shape& shape, const Box& box, std::uint64_t seed = 0);

[[nodiscard]] ::testing::AssertionResult same_bits(std::span<const std::byte> actual,
                                                   std::span<const std::byte> expected);

/// One rank's share of a test tensor, with its memory. It starts filled with `pattern`.
class Shard {
 public:
  Shard(const Mesh& mesh, DType dtype, const Shape& shape, const std::string& layout, std::uint64_t seed = 0);
  Shard(DType dtype, Shape shape, std::vector<Box> boxes, std::uint64_t seed = 0);

  /// Refers to this shard's memory, which stays where it is when the shard is moved.
  [[nodiscard]] Tensor tensor();
  [[nodiscard]] Bytes& bytes(std::size_t piece = 0) { return pieces_[piece]; }

  void fill(std::uint64_t seed);
  void poison();

  /// Whether it holds the pattern of the seed that it was last filled with, or of another.
  [[nodiscard]] ::testing::AssertionResult holds_pattern() const { return holds_pattern(seed_); }
  [[nodiscard]] ::testing::AssertionResult holds_pattern(std::uint64_t seed) const;
  [[nodiscard]] ::testing::AssertionResult holds_poison() const;

 private:
  DType dtype_;
  Shape shape_;
  std::vector<Box> boxes_;
  std::optional<Layout> layout_;
  std::vector<Bytes> pieces_;
  std::uint64_t seed_ = 0;
};

/// A test double for a random generator or an iterator: its state is `text`.
struct TextSavable : Savable {
  explicit TextSavable(std::string initial = {}) : text(std::move(initial)) {}

  [[nodiscard]] Bytes get_state() const override;
  void set_state(std::span<const std::byte> state) override;

  std::string text;
};

}  // namespace test
}  // namespace meshckpt
