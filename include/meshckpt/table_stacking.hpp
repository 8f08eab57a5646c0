#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "meshckpt/metadata.hpp"
#include "meshckpt/tensor.hpp"

namespace meshckpt {

/// One embedding table within a stack.
struct StackedTable {
  /// The name that it has as a plain tensor.
  std::string name = {};
  /// Its own size, without padding.
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  /// Its first row within every shard.
  std::int64_t offset = 0;
  /// The shard that holds its row 0.
  std::int64_t rotation = 0;

  friend bool operator==(const StackedTable&, const StackedTable&) = default;
};

/// How embedding tables lie in one mod-sharded tensor of `shards * rows_per_shard` rows. Row r of a table is row
/// `((r + rotation) % shards) * rows_per_shard + offset + r / shards` of the stack. All the rest is padding.
struct TableStacking {
  std::int64_t shards = 1;
  std::int64_t rows_per_shard = 0;
  std::int64_t columns = 0;
  std::vector<StackedTable> tables = {};

  /// The smallest stack of `tables` in their order. It sets their offsets, and keeps their rotations.
  [[nodiscard]] static TableStacking pack(std::int64_t shards, std::vector<StackedTable> tables);

  /// The stacking stored with a tensor, if there is one. Throws `ErrorCode::corrupt` if it is not sound.
  [[nodiscard]] static std::optional<TableStacking> of(const TensorInfo& tensor);

  /// The shape of the stack. Throws if tables overlap, repeat a name or do not fit.
  [[nodiscard]] Shape shape() const;

  /// `stack`, with this stacking to be stored beside it. Throws as `shape` does, or if that is not the shape of
  /// `stack`. Restoring it from a tensor that is stacked another way is an error, even if the shapes are equal.
  [[nodiscard]] Tensor annotate(const Tensor& stack) const;

  friend bool operator==(const TableStacking&, const TableStacking&) = default;
};

}  // namespace meshckpt
