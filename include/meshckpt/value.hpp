#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "meshckpt/version.hpp"

namespace meshckpt {

namespace internal {
struct ValueNode;
}

using Bytes = std::vector<std::byte>;

/// An immutable typed tree of plain data: the part of a training state that is not a tensor. Copies are cheap.
/// The `as_` functions throw `ErrorCode::mismatch` if the value is of another kind or does not fit.
class Value {
 public:
  enum class Kind { none, boolean, integer, real, string, bytes, list, tuple, map };
  using Items = std::vector<Value>;
  /// Keys are strings or integers, each used once. Their order is kept.
  using Entries = std::vector<std::pair<Value, Value>>;

  /// None.
  Value() = default;
  template <std::integral T>
  requires(sizeof(T) <= sizeof(std::int64_t)) Value(T number) {
    if constexpr (std::same_as<T, bool>) {
      *this = from_bool(number);
    } else if constexpr (std::signed_integral<T>) {
      *this = from_int64(number);
    } else {
      *this = from_uint64(number);
    }
  }
  Value(double number);
  /// `__int128` and `long double` would lose digits. For a wider integer, see `integer`.
  template <std::convertible_to<double> T>
  requires(!std::is_class_v<T> && sizeof(T) > sizeof(double)) Value(T number)
  = delete;
  Value(std::string text);
  Value(const char* text);
  Value(Bytes bytes);

  /// An integer of any size, from decimal digits with an optional "-".
  [[nodiscard]] static Value integer(std::string_view decimal);
  [[nodiscard]] static Value list(Items items);
  [[nodiscard]] static Value tuple(Items items);
  [[nodiscard]] static Value map(Entries entries);

  [[nodiscard]] Kind kind() const noexcept;
  [[nodiscard]] bool as_bool() const;
  [[nodiscard]] std::int64_t as_int64() const;
  [[nodiscard]] std::uint64_t as_uint64() const;
  /// The decimal digits of an integer of any size.
  [[nodiscard]] std::string as_decimal() const;
  [[nodiscard]] double as_double() const;
  [[nodiscard]] const std::string& as_string() const;
  [[nodiscard]] const Bytes& as_bytes() const;
  /// The items of a list or a tuple.
  [[nodiscard]] const Items& items() const;
  [[nodiscard]] const Entries& entries() const;
  /// The value of a map at `key`. Throws `ErrorCode::not_found` if there is none.
  [[nodiscard]] const Value& at(const Value& key) const;

  /// The stored form, which every later release decodes. Handy for writing a `Savable`.
  [[nodiscard]] Bytes encode() const;
  /// Throws `ErrorCode::corrupt` unless `bytes` are exactly one encoded value.
  [[nodiscard]] static Value decode(std::span<const std::byte> bytes);

  /// Doubles compare by their bits, and maps in order.
  friend bool operator==(const Value& a, const Value& b);

 private:
  static Value from_bool(bool flag);
  static Value from_int64(std::int64_t number);
  static Value from_uint64(std::uint64_t number);

  friend struct internal::ValueNode;
  using Node = internal::ValueNode;
  std::shared_ptr<const Node> node_;
};

[[nodiscard]] std::string_view to_string(Value::Kind kind) noexcept;
/// For people: much as Python would print it.
[[nodiscard]] std::string to_string(const Value& value);

}  // namespace meshckpt
