// The stored form of values, as docs/values.md describes it. Every value has exactly one encoding.

#include <bit>

#include "base/errors.hpp"
#include "state/value_node.hpp"

namespace meshckpt {
namespace {

enum class ValueTag : std::uint8_t {
  none = 0,
  no = 1,
  yes = 2,
  integer = 3,
  negative_integer = 4,
  real = 5,
  string = 6,
  bytes = 7,
  list = 8,
  tuple = 9,
  map = 10,
};

}  // namespace

struct internal::ValueNode::Encoder {
  Bytes out;

  void put_tag(ValueTag tag) { out.push_back(static_cast<std::byte>(tag)); }

  void put_tagged_word(ValueTag tag, std::uint64_t word) {
    put_tag(tag);
    for (int shift = 0; shift < 64; shift += 8) out.push_back(static_cast<std::byte>(word >> shift));
  }

  void put_sized(ValueTag tag, std::span<const std::byte> bytes) {
    put_tagged_word(tag, bytes.size());
    out.insert(out.end(), bytes.begin(), bytes.end());
  }

  void put_integer(const internal::BigInteger& number) {
    put_sized(number.negative ? ValueTag::negative_integer : ValueTag::integer,
              std::as_bytes(std::span(number.magnitude)));
  }

  void put_items(ValueTag tag, const Items& items) {
    put_tagged_word(tag, items.size());
    for (const Value& item : items) put(item);
  }

  void put_entries(const Entries& entries) {
    put_tagged_word(ValueTag::map, entries.size());
    for (const auto& [key, item] : entries) {
      put(key);
      put(item);
    }
  }

  void put(const Value& value) {
    switch (value.kind()) {
      case Kind::none:
        return put_tag(ValueTag::none);
      case Kind::boolean:
        return put_tag(value.as_bool() ? ValueTag::yes : ValueTag::no);
      case Kind::integer:
        return put_integer(std::get<internal::BigInteger>(value.node_->content));
      case Kind::real:
        return put_tagged_word(ValueTag::real, std::bit_cast<std::uint64_t>(value.as_double()));
      case Kind::string:
        return put_sized(ValueTag::string, std::as_bytes(std::span(value.as_string())));
      case Kind::bytes:
        return put_sized(ValueTag::bytes, value.as_bytes());
      case Kind::list:
        return put_items(ValueTag::list, value.items());
      case Kind::tuple:
        return put_items(ValueTag::tuple, value.items());
      case Kind::map:
        return put_entries(value.entries());
    }
  }
};

/// Allocates only for bytes that it has seen, never for a count that the input claims.
struct internal::ValueNode::Decoder {
  std::span<const std::byte> rest;

  std::span<const std::byte> take(std::uint64_t size) {
    if (size > rest.size()) internal::fail(ErrorCode::corrupt, "it is cut short");
    const std::span<const std::byte> taken = rest.first(size);
    rest = rest.subspan(size);
    return taken;
  }

  std::uint64_t take_word() {
    const std::span<const std::byte> bytes = take(sizeof(std::uint64_t));
    std::uint64_t word = 0;
    for (std::size_t i = 0; i < bytes.size(); ++i) word |= static_cast<std::uint64_t>(bytes[i]) << (8 * i);
    return word;
  }

  template <class Container>
  Container take_sized() {
    const std::span<const std::byte> bytes = take(take_word());
    const auto* first = reinterpret_cast<const typename Container::value_type*>(bytes.data());
    return Container(first, first + bytes.size());
  }

  Value take_integer(bool negative) {
    auto magnitude = take_sized<std::vector<std::uint8_t>>();
    if (magnitude.empty() ? negative : magnitude.back() == 0) {
      internal::fail(ErrorCode::corrupt, "an integer is not in its shortest form");
    }
    return make(Kind::integer, internal::BigInteger{negative, std::move(magnitude)});
  }

  Items take_items(int depth) {
    Items items;
    for (std::uint64_t left = take_word(); left > 0; --left) items.push_back(take_value(depth + 1));
    return items;
  }

  Entries take_entries(int depth) {
    Entries entries;
    for (std::uint64_t left = take_word(); left > 0; --left) {
      Value key = take_value(depth + 1);
      entries.emplace_back(std::move(key), take_value(depth + 1));
    }
    return entries;
  }

  Value take_value(int depth) {
    if (depth > max_depth) internal::fail(ErrorCode::corrupt, "it is nested more than {} deep", max_depth);
    const auto tag = static_cast<ValueTag>(take(1).front());
    switch (tag) {
      case ValueTag::none:
        return {};
      case ValueTag::no:
      case ValueTag::yes:
        return tag == ValueTag::yes;
      case ValueTag::integer:
      case ValueTag::negative_integer:
        return take_integer(tag == ValueTag::negative_integer);
      case ValueTag::real:
        return std::bit_cast<double>(take_word());
      case ValueTag::string:
        return take_sized<std::string>();
      case ValueTag::bytes:
        return take_sized<Bytes>();
      case ValueTag::list:
        return Value::list(take_items(depth));
      case ValueTag::tuple:
        return Value::tuple(take_items(depth));
      case ValueTag::map:
        return Value::map(take_entries(depth));
    }
    internal::fail(ErrorCode::corrupt, "{} is not a known tag", static_cast<int>(tag));
  }
};

Bytes Value::encode() const {
  Node::Encoder encoder;
  encoder.put(*this);
  return std::move(encoder.out);
}

Value Value::decode(std::span<const std::byte> bytes) {
  try {
    Node::Decoder decoder{bytes};
    Value value = decoder.take_value(0);
    if (!decoder.rest.empty()) internal::fail(ErrorCode::corrupt, "{} more bytes follow it", decoder.rest.size());
    return value;
  } catch (const Error& error) {
    internal::fail(ErrorCode::corrupt, "an encoded value is damaged: {}", error.cause());
  }
}

}  // namespace meshckpt
