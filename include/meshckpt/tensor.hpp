#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <ranges>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "meshckpt/box.hpp"
#include "meshckpt/device.hpp"
#include "meshckpt/dtype.hpp"
#include "meshckpt/layout.hpp"

namespace meshckpt {

namespace internal {
struct TensorSpec;

/// What the bytes of a tensor may be declared as. That leaves out what only refers to them, as in `&vector`.
template <class T>
concept Element = std::is_void_v<T> ||
    (std::is_trivially_destructible_v<T> && !std::is_pointer_v<T> && !std::ranges::view<std::remove_cv_t<T>>);

/// Contiguous memory that outlives the expression: a span, or a container that is not a temporary.
template <class R>
concept BorrowedArray = std::ranges::contiguous_range<R> && std::ranges::sized_range<R> &&
    std::ranges::borrowed_range<R> && Element<std::ranges::range_value_t<R>>;

template <class Data>
constexpr DType dtype_behind(const Data& data) {
  if constexpr (requires { *data; }) {
    return dtype_of<std::remove_reference_t<decltype(*data)>>();
  } else if constexpr (std::ranges::range<Data>) {
    return dtype_of<std::ranges::range_value_t<Data>>();
  } else {
    return dtype_behind(data.data);
  }
}
}  // namespace internal

/// A reference to the caller's memory. It converts from a pointer, an array, a span, a container or `on_device(...)`.
/// Where the size is known it is checked. Const memory can be saved, but not restored into.
class Buffer {
 public:
  Buffer() = default;
  Buffer(std::nullptr_t) {}

  /// By reference, so that an array does not decay and lose its size.
  template <internal::Element T>
  Buffer(T* const& data) : data_(data), writable_(!std::is_const_v<T>) {}

  template <internal::BorrowedArray R>
  Buffer(R&& array) : Buffer(std::ranges::data(array)) {
    bytes_ = std::ranges::size(array) * sizeof(std::ranges::range_value_t<R>);
  }

  template <internal::Element T>
  Buffer(DeviceSpan<T> span) : Buffer(span.data, span.size * sizeof(T), Memory::device) {}

  /// Untyped memory. Without `bytes`, the size is not checked.
  template <internal::Element T>
  Buffer(T* data, std::optional<std::size_t> bytes, Memory memory)
      : data_(data), bytes_(bytes), memory_(memory), writable_(!std::is_const_v<T>) {}

  [[nodiscard]] const void* data() const noexcept { return data_; }
  [[nodiscard]] std::optional<std::size_t> bytes() const noexcept { return bytes_; }
  [[nodiscard]] Memory memory() const noexcept { return memory_; }
  [[nodiscard]] bool writable() const noexcept { return writable_; }

 private:
  const void* data_ = nullptr;
  std::optional<std::size_t> bytes_;
  Memory memory_ = Memory::host;
  bool writable_ = true;
};

/// One box of a tensor, and the memory that holds it.
struct Piece {
  Box box = {};
  /// Starts at the box's first element.
  Buffer data = {};
  /// In elements, one per dimension; none means dense and row-major. Negative strides need a buffer without a size.
  Shape strides = {};
};

/// This rank's share of one global tensor. It refers to the caller's memory and owns none of it.
///
/// Nothing here throws for a wrong size or shape, since only some ranks might: see `State::check`.
class Tensor {
 public:
  /// The shard that `layout` gives this rank, of a tensor of `shape`. It is an error unless that shard has the
  /// `local_shape` of the caller's array, without any halo. `strides` are as in `Piece`.
  [[nodiscard]] static Tensor from_local(DType dtype, Buffer data, Shape local_shape, Shape shape, Layout layout,
                                         Shape strides = {});

  /// The same for a typed pointer, an array, a span, a container or `on_device(...)`.
  template <std::convertible_to<Buffer> Data>
  [[nodiscard]] static Tensor from_local(Data&& data, Shape local_shape, Shape shape, Layout layout,
                                         Shape strides = {}) {
    return from_local(internal::dtype_behind(data), std::forward<Data>(data), std::move(local_shape), std::move(shape),
                      std::move(layout), std::move(strides));
  }

  /// As `from_local`, but only the size of `data` is checked, and of a bare pointer, nothing.
  [[nodiscard]] static Tensor sharded(DType dtype, Buffer data, Shape shape, Layout layout, Shape strides = {});

  template <internal::BorrowedArray R>
  [[nodiscard]] static Tensor sharded(R&& data, Shape shape, Layout layout, Shape strides = {}) {
    using T = std::ranges::range_value_t<R>;
    const Buffer buffer(std::ranges::data(data), std::ranges::size(data) * sizeof(T), Memory::host);
    return sharded(dtype_of<T>(), buffer, std::move(shape), std::move(layout), std::move(strides));
  }

  template <class T>
  [[nodiscard]] static Tensor sharded(DeviceSpan<T> data, Shape shape, Layout layout, Shape strides = {}) {
    return sharded(dtype_of<T>(), data, std::move(shape), std::move(layout), std::move(strides));
  }

  /// Any number of boxes. On save, the boxes of all ranks must cover the tensor, and two that overlap must be equal.
  /// On restore, any boxes may be asked for.
  [[nodiscard]] static Tensor pieces(DType dtype, Shape shape, std::vector<Piece> pieces);

  /// Elements [begin, end) in row-major order, dense in `data`, as ZeRO and FSDP keep them. With `within`, the range
  /// counts the elements of that box (a tensor-parallel shard, say) and not those of the whole tensor.
  [[nodiscard]] static Tensor flat_range(DType dtype, Buffer data, Shape shape, std::int64_t begin, std::int64_t end,
                                         std::optional<Box> within = std::nullopt);

  /// The same tensor, stored as `dtype`: float32 may be stored as bfloat16, rounded to nearest, ties to even.
  /// The checkpoint records both types, so it restores into either without a flag.
  [[nodiscard]] Tensor stored_as(DType dtype) const;

  /// The same tensor, marked as not changing between saves, so that a `Checkpointer` may link it and not rewrite it.
  [[nodiscard]] Tensor frozen() const;

  /// The same tensor, with a note that is stored beside it. All ranks must give the same notes.
  [[nodiscard]] Tensor annotated(std::string key, std::string value) const;

  [[nodiscard]] DType dtype() const noexcept;
  [[nodiscard]] const Shape& shape() const noexcept;

 private:
  friend struct internal::TensorSpec;
  explicit Tensor(std::shared_ptr<const internal::TensorSpec> spec);
  std::shared_ptr<const internal::TensorSpec> spec_;
};

}  // namespace meshckpt
