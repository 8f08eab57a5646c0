#include "harness/tensors.hpp"

#include <algorithm>
#include <cstring>

namespace meshckpt {

void PrintTo(const Box& box, std::ostream* out) {
  *out << to_string(box);
}
void PrintTo(const Value& value, std::ostream* out) {
  *out << to_string(value);
}
void PrintTo(DType dtype, std::ostream* out) {
  *out << to_string(dtype);
}

namespace test {
namespace {

std::uint64_t scramble(std::uint64_t bits) {
  bits = (bits ^ (bits >> 31)) * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 29)) * 0xD6E8FEB86659FD93;
  return bits ^ (bits >> 32);
}

/// The global row-major position of the box's element number `position`.
std::int64_t global_index(const Shape& shape, const Box& box, std::int64_t position) {
  std::int64_t index = 0;
  std::int64_t stride = 1;
  for (std::size_t d = shape.size(); d-- > 0;) {
    index += (box.start[d] + position % box.shape[d]) * stride;
    position /= box.shape[d];
    stride *= shape[d];
  }
  return index;
}

}  // namespace

std::vector<DType> all_dtypes() {
  std::vector<DType> dtypes;
  for (int i = 0; i <= static_cast<int>(DType::complex128); ++i) dtypes.push_back(static_cast<DType>(i));
  return dtypes;
}

Bytes pattern(DType dtype, const Shape& shape, const Box& box, std::uint64_t seed) {
  const std::size_t width = size_of(dtype);
  const std::int64_t count = box.size();
  const std::int64_t row = shape.empty() ? 1 : box.shape.back();
  const std::uint64_t salt = scramble(seed + 1);
  const std::uint64_t mask = dtype == DType::boolean ? 1 : ~std::uint64_t{0};
  Bytes bytes(count * width);
  std::byte* out = bytes.data();
  for (std::int64_t position = 0; position < count; position += row) {
    const std::int64_t first = global_index(shape, box, position);
    for (std::int64_t index = first; index < first + row; ++index, out += width) {
      const std::uint64_t low = scramble(salt + index) & mask;
      const std::uint64_t words[] = {low, scramble(low)};
      std::memcpy(out, words, width);
    }
  }
  return bytes;
}

::testing::AssertionResult same_bits(std::span<const std::byte> actual, std::span<const std::byte> expected) {
  if (actual.size() != expected.size()) {
    return ::testing::AssertionFailure() << actual.size() << " bytes, not " << expected.size();
  }
  if (actual.empty() || std::memcmp(actual.data(), expected.data(), actual.size()) == 0) {
    return ::testing::AssertionSuccess();
  }
  const auto [got, wanted] = std::mismatch(actual.begin(), actual.end(), expected.begin());
  return ::testing::AssertionFailure() << "byte " << got - actual.begin() << " of " << actual.size() << " is "
                                       << static_cast<int>(*got) << ", not " << static_cast<int>(*wanted);
}

Shard::Shard(const Mesh& mesh, DType dtype, const Shape& shape, const std::string& layout, std::uint64_t seed)
    : Shard(dtype, shape, {mesh.local_box(shape, Layout::parse(layout))}, seed) {
  layout_ = Layout::parse(layout);
}

Shard::Shard(DType dtype, Shape shape, std::vector<Box> boxes, std::uint64_t seed)
    : dtype_(dtype), shape_(std::move(shape)), boxes_(std::move(boxes)), seed_(seed) {
  for (const Box& box : boxes_) pieces_.push_back(pattern(dtype_, shape_, box, seed));
}

Tensor Shard::tensor() {
  if (layout_) return Tensor::sharded(dtype_, pieces_[0], shape_, *layout_);
  std::vector<Piece> pieces;
  for (std::size_t i = 0; i < boxes_.size(); ++i) pieces.push_back({boxes_[i], pieces_[i]});
  return Tensor::pieces(dtype_, shape_, std::move(pieces));
}

void Shard::fill(std::uint64_t seed) {
  seed_ = seed;
  for (std::size_t i = 0; i < boxes_.size(); ++i) {
    const Bytes fresh = pattern(dtype_, shape_, boxes_[i], seed);
    std::copy(fresh.begin(), fresh.end(), pieces_[i].begin());
  }
}

void Shard::poison() {
  for (Bytes& piece : pieces_) std::fill(piece.begin(), piece.end(), poison_byte);
}

::testing::AssertionResult Shard::holds_pattern(std::uint64_t seed) const {
  for (std::size_t i = 0; i < boxes_.size(); ++i) {
    auto result = same_bits(pieces_[i], pattern(dtype_, shape_, boxes_[i], seed));
    if (!result) return result << " in " << to_string(boxes_[i]);
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult Shard::holds_poison() const {
  for (std::size_t i = 0; i < boxes_.size(); ++i) {
    auto result = same_bits(pieces_[i], Bytes(pieces_[i].size(), poison_byte));
    if (!result) return result << " in " << to_string(boxes_[i]);
  }
  return ::testing::AssertionSuccess();
}

Bytes TextSavable::get_state() const {
  const auto bytes = std::as_bytes(std::span(text));
  return {bytes.begin(), bytes.end()};
}

void TextSavable::set_state(std::span<const std::byte> state) {
  text.assign(reinterpret_cast<const char*>(state.data()), state.size());
}

}  // namespace test
}  // namespace meshckpt
