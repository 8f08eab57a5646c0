#pragma once

#include <string>
#include <utility>
#include <variant>

#include "meshckpt/value.hpp"
#include "state/big_integer.hpp"

namespace meshckpt::internal {

/// What a value other than none holds.
struct ValueNode {
  using Kind = Value::Kind;
  using Items = Value::Items;
  using Entries = Value::Entries;

  /// How many containers may lie within each other. It bounds every recursion over a value, and is part of the format.
  static constexpr int max_depth = 128;

  using Content = std::variant<bool, BigInteger, double, std::string, Bytes, Items, Entries>;

  Kind kind;
  Content content;
  /// 0 unless it is a container.
  int nesting = 0;

  /// Throws if it would be too deep.
  [[nodiscard]] static Value make(Kind kind, Content content);

  /// Throws `mismatch` unless `value` is of `kind`.
  template <class T>
  [[nodiscard]] static const T& get(const Value& value, Kind kind);

  struct Encoder;
  struct Decoder;
};

/// "a string", "an integer", "none".
[[nodiscard]] std::string with_article(Value::Kind kind);

}  // namespace meshckpt::internal
