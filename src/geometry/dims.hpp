#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <utility>

#include "meshckpt/box.hpp"

namespace meshckpt::internal {

/// A `Shape` or `Dims` that is only looked at.
using DimsView = std::span<const std::int64_t>;

/// A `Shape` that allocates nothing for up to four dimensions. Plans and copies make several for every piece, and for
/// small tensors the allocations would cost more than the data.
class Dims {
 public:
  using value_type = std::int64_t;
  using const_iterator = const std::int64_t*;

  Dims() = default;
  explicit Dims(std::size_t size, std::int64_t each = 0) { resize(size, each); }
  Dims(std::initializer_list<std::int64_t> numbers) { assign(numbers); }
  Dims(const Shape& shape) { assign(shape); }
  Dims(const Dims& other) : near_(other.near_), size_(other.far_ ? 0 : other.size_) {
    if (other.far_) assign(other);
  }
  Dims(Dims&& other) noexcept : near_(other.near_), far_(std::move(other.far_)), size_(std::exchange(other.size_, 0)) {}
  Dims& operator=(Dims other) noexcept {
    near_ = other.near_;
    far_ = std::move(other.far_);
    size_ = other.size_;
    return *this;
  }
  ~Dims() = default;

  [[nodiscard]] Shape to_shape() const { return {begin(), end()}; }

  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }
  [[nodiscard]] std::int64_t* data() noexcept { return far_ ? far_->data() : near_.data(); }
  [[nodiscard]] const std::int64_t* data() const noexcept { return far_ ? far_->data() : near_.data(); }
  [[nodiscard]] std::int64_t* begin() noexcept { return data(); }
  [[nodiscard]] std::int64_t* end() noexcept { return data() + size_; }
  [[nodiscard]] const std::int64_t* begin() const noexcept { return data(); }
  [[nodiscard]] const std::int64_t* end() const noexcept { return data() + size_; }
  std::int64_t& operator[](std::size_t dimension) noexcept { return data()[dimension]; }
  const std::int64_t& operator[](std::size_t dimension) const noexcept { return data()[dimension]; }

  void resize(std::size_t size, std::int64_t each = 0) {
    if (size > near_.size() && !far_) far_ = std::make_unique<Shape>(begin(), end());
    if (far_) {
      far_->resize(size, each);
    } else {
      for (std::size_t d = size_; d < std::min(size, near_.size()); ++d) near_[d] = each;
    }
    size_ = size;
  }
  void push_back(std::int64_t number) { resize(size_ + 1, number); }

  friend bool operator==(const Dims& a, const Dims& b) noexcept { return std::ranges::equal(a, b); }
  friend std::strong_ordering operator<=>(const Dims& a, const Dims& b) noexcept {
    return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  void assign(DimsView numbers) {
    resize(numbers.size());
    std::int64_t* target = data();
    for (const std::int64_t number : numbers) *target++ = number;
  }

  std::array<std::int64_t, 4> near_ = {};
  std::unique_ptr<Shape> far_;
  std::size_t size_ = 0;
};

}  // namespace meshckpt::internal
