#include "meshckpt/value.hpp"

#include <algorithm>
#include <bit>
#include <set>

#include "base/errors.hpp"
#include "state/value_node.hpp"

namespace meshckpt {

using internal::BigInteger;

Value internal::ValueNode::make(Kind kind, Content content) {
  int depth = 0;
  const auto contain = [&depth](const Value& item) {
    depth = std::max(depth, 1 + (item.node_ ? item.node_->nesting : 0));
  };
  if (const auto* items = std::get_if<Items>(&content)) {
    depth = 1;
    for (const Value& item : *items) contain(item);
  } else if (const auto* entries = std::get_if<Entries>(&content)) {
    depth = 1;
    for (const auto& entry : *entries) contain(entry.second);
  }
  if (depth > max_depth) internal::fail(ErrorCode::invalid_argument, "a value is nested more than {} deep", max_depth);

  Value value;
  value.node_ = std::make_shared<const ValueNode>(ValueNode{kind, std::move(content), depth});
  return value;
}

template <class T>
const T& internal::ValueNode::get(const Value& value, Kind kind) {
  if (value.kind() != kind) {
    internal::fail(ErrorCode::mismatch, "the value is {}, not {}", internal::with_article(value.kind()),
                   internal::with_article(kind));
  }
  return std::get<T>(value.node_->content);
}

Value::Value(double number) : Value(Node::make(Kind::real, number)) {}
Value::Value(std::string text) : Value(Node::make(Kind::string, std::move(text))) {}
Value::Value(Bytes bytes) : Value(Node::make(Kind::bytes, std::move(bytes))) {}

Value::Value(const char* text) {
  if (text == nullptr) internal::fail(ErrorCode::invalid_argument, "a string value is a null pointer");
  *this = Value(std::string(text));
}

Value Value::from_bool(bool flag) {
  return Node::make(Kind::boolean, flag);
}

Value Value::from_int64(std::int64_t number) {
  const auto bits = static_cast<std::uint64_t>(number);
  return Node::make(Kind::integer, BigInteger::of(number < 0, number < 0 ? 0 - bits : bits));
}

Value Value::from_uint64(std::uint64_t number) {
  return Node::make(Kind::integer, BigInteger::of(false, number));
}

Value Value::integer(std::string_view decimal) {
  return Node::make(Kind::integer, BigInteger::parse(decimal));
}

Value Value::list(Items items) {
  return Node::make(Kind::list, std::move(items));
}

Value Value::tuple(Items items) {
  return Node::make(Kind::tuple, std::move(items));
}

Value Value::map(Entries entries) {
  std::set<std::pair<Kind, std::string>> keys;
  for (const auto& [key, unused] : entries) {
    if (key.kind() != Kind::string && key.kind() != Kind::integer) {
      internal::fail(ErrorCode::invalid_argument, "a map's key is {}, not a string or an integer",
                     internal::with_article(key.kind()));
    }
    if (!keys.emplace(key.kind(), key.kind() == Kind::string ? key.as_string() : key.as_decimal()).second) {
      internal::fail(ErrorCode::invalid_argument, "a map has the key {} twice", to_string(key));
    }
  }
  return Node::make(Kind::map, std::move(entries));
}

Value::Kind Value::kind() const noexcept {
  return node_ ? node_->kind : Kind::none;
}

bool Value::as_bool() const {
  return Node::get<bool>(*this, Kind::boolean);
}

std::int64_t Value::as_int64() const {
  const auto& number = Node::get<BigInteger>(*this, Kind::integer);
  if (const auto small = number.to_int64()) return *small;
  internal::fail(ErrorCode::mismatch, "{} does not fit int64", to_string(*this));
}

std::uint64_t Value::as_uint64() const {
  const auto& number = Node::get<BigInteger>(*this, Kind::integer);
  if (const auto small = number.to_uint64()) return *small;
  internal::fail(ErrorCode::mismatch, "{} does not fit uint64", to_string(*this));
}

std::string Value::as_decimal() const {
  return Node::get<BigInteger>(*this, Kind::integer).to_decimal();
}

double Value::as_double() const {
  return Node::get<double>(*this, Kind::real);
}

const std::string& Value::as_string() const {
  return Node::get<std::string>(*this, Kind::string);
}

const Bytes& Value::as_bytes() const {
  return Node::get<Bytes>(*this, Kind::bytes);
}

const Value::Items& Value::items() const {
  return Node::get<Items>(*this, kind() == Kind::tuple ? Kind::tuple : Kind::list);
}

const Value::Entries& Value::entries() const {
  return Node::get<Entries>(*this, Kind::map);
}

const Value& Value::at(const Value& key) const {
  for (const auto& [candidate, value] : entries()) {
    if (candidate == key) return value;
  }
  internal::fail(ErrorCode::not_found, "the map has no key {}", to_string(key));
}

bool operator==(const Value& a, const Value& b) {
  if (a.node_ == b.node_) return true;
  if (a.kind() != b.kind()) return false;
  if (a.kind() != Value::Kind::real) return a.node_->content == b.node_->content;
  return std::bit_cast<std::uint64_t>(a.as_double()) == std::bit_cast<std::uint64_t>(b.as_double());
}

}  // namespace meshckpt
