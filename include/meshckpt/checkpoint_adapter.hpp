#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "meshckpt/box.hpp"
#include "meshckpt/dtype.hpp"
#include "meshckpt/reader.hpp"
#include "meshckpt/value.hpp"

namespace meshckpt {

/// Dense, row-major elements in host memory that it owns.
class Array {
 public:
  /// All zeros. Throws for a shape that no tensor can have.
  Array(DType dtype, Shape shape);

  [[nodiscard]] DType dtype() const noexcept { return dtype_; }
  [[nodiscard]] const Shape& shape() const noexcept { return shape_; }
  [[nodiscard]] std::span<std::byte> bytes() noexcept { return bytes_; }
  [[nodiscard]] std::span<const std::byte> bytes() const noexcept { return bytes_; }

  /// The elements. Throws `ErrorCode::mismatch` unless `T` is their type.
  template <class T>
  [[nodiscard]] std::span<T> as() {
    require(dtype_of<T>());
    return {reinterpret_cast<T*>(bytes_.data()), bytes_.size() / sizeof(T)};
  }
  template <class T>
  [[nodiscard]] std::span<const T> as() const {
    require(dtype_of<T>());
    return {reinterpret_cast<const T*>(bytes_.data()), bytes_.size() / sizeof(T)};
  }

 private:
  void require(DType dtype) const;

  DType dtype_;
  Shape shape_;
  Bytes bytes_;
};

/// A part of a stored tensor. `slice.full_shape` must be the stored shape. A default `Slice`, which is what the empty
/// `shape_and_slice` string gives, stands for the whole tensor.
struct RestoreInput {
  std::string key = {};
  Slice slice = {};

  friend bool operator==(const RestoreInput&, const RestoreInput&) = default;
};

/// Makes one tensor of the state from stored tensors, a slice at a time.
///
/// Its functions are local, and are called on the thread that calls `restore`, maybe many times on sub-slices of what
/// the rank holds, and never on an empty one. What they throw fails the restore on all ranks.
class ReshardCallback {
 public:
  virtual ~ReshardCallback() = default;

  /// The name in the state, if it is not the name that the adapter was asked with. By default nothing.
  [[nodiscard]] virtual std::optional<std::string> object_name() const;

  /// What to read for `slice` of the state's tensor. `key` is the name that the adapter was asked with.
  /// By default that one pair. It is called before any of the state changes.
  [[nodiscard]] virtual std::vector<RestoreInput> update_restore_inputs(const std::string& key,
                                                                        const Slice& slice) const;

  /// `slice` of the state's tensor, of shape `slice.box.shape`, from one value for each of those inputs. A value has
  /// the dtype that its tensor had in memory when it was saved. By default the only value; any other number throws.
  [[nodiscard]] virtual Array reshard(std::vector<Array> values, const Slice& slice) const;
};

/// Says which tensors of the state need a `ReshardCallback`. Pass it in `RestoreOptions::adapters`.
///
/// On each rank that passes it, a restore calls `is_applicable`, then `create_from_checkpoint`, and asks the result
/// with each tensor name of the state, then with each stored tensor name that no rank has claimed. An adapter that is
/// applicable and fills nothing on any rank is an error. The functions are local; what they throw fails all ranks.
class CheckpointAdapter {
 public:
  virtual ~CheckpointAdapter() = default;

  /// If false, the restore goes on without this adapter. By default true.
  [[nodiscard]] virtual bool is_applicable(const Reader& checkpoint) const;

  /// The adapter to use for `checkpoint`, for one that depends on what is stored. Null, the default, means this one.
  [[nodiscard]] virtual std::shared_ptr<const CheckpointAdapter> create_from_checkpoint(const Reader& checkpoint) const;

  /// Null if `name` needs none.
  [[nodiscard]] virtual std::shared_ptr<const ReshardCallback> get_reshard_callback(const std::string& name) const = 0;

  /// The name in the state and the callback for `name`: the callback's `object_name`, or else `name` itself.
  [[nodiscard]] std::pair<std::string, std::shared_ptr<const ReshardCallback>> maybe_reshard(
      const std::string& name) const;
};

using Adapter = std::shared_ptr<const CheckpointAdapter>;

}  // namespace meshckpt
