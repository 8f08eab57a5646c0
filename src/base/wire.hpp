#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/errors.hpp"

/// Turns structs into messages between the ranks of one job. Nothing in this encoding is ever stored.
///
/// A struct takes part by listing its members: `static auto fields(auto& s) { return std::tie(s.a, s.b); }`.
/// For a struct that cannot have that function, specialise `wire::Fields`.
namespace meshckpt::internal::wire {

using Message = std::vector<std::byte>;

template <class T>
struct Fields {
  static auto of(auto& object) { return T::fields(object); }
};

template <class A, class B>
struct Fields<std::pair<A, B>> {
  static auto of(auto& pair) { return std::tie(pair.first, pair.second); }
};

template <class T>
inline constexpr bool is_plain =
    std::is_arithmetic_v<T> || std::is_enum_v<T> || std::is_same_v<T, std::chrono::system_clock::time_point>;

template <class T>
concept Collection = requires(const T& items) {
  items.size();
  items.begin();
};

template <class T>
concept PlainArray = requires(T& items) {
  items.data();
  requires is_plain<typename T::value_type>;
};

class Writer {
 public:
  template <class T>
  void put(const T& item) {
    if constexpr (is_plain<T>) {
      append(&item, sizeof item);
    } else if constexpr (PlainArray<T>) {
      put(std::uint64_t{item.size()});
      append(item.data(), item.size() * sizeof(typename T::value_type));
    } else if constexpr (Collection<T>) {
      put(std::uint64_t{item.size()});
      for (const auto& element : item) put(element);
    } else {
      std::apply([this](const auto&... field) { (this->put(field), ...); }, Fields<T>::of(item));
    }
  }

  template <class T>
  void put(const std::optional<T>& item) {
    put(item.has_value());
    if (item) put(*item);
  }

  [[nodiscard]] std::span<const std::byte> message() const noexcept { return {buffer_.data(), used_}; }
  [[nodiscard]] Message take() noexcept {
    buffer_.resize(std::exchange(used_, 0));
    return std::move(buffer_);
  }

 private:
  void append(const void* data, std::size_t size) {
    if (size > buffer_.size() - used_) grow(size);
    if (size > 0) std::memcpy(buffer_.data() + used_, data, size);
    used_ += size;
  }
  void grow(std::size_t more);

  Message buffer_;
  std::size_t used_ = 0;
};

class Reader {
 public:
  explicit Reader(std::span<const std::byte> message) : rest_(message) {}

  [[nodiscard]] bool done() const noexcept { return rest_.empty(); }

  template <class T>
  [[nodiscard]] T get() {
    T item{};
    get(item);
    return item;
  }

  template <class T>
  void get(T& item) {
    if constexpr (is_plain<T>) {
      extract(&item, sizeof item);
    } else if constexpr (PlainArray<T>) {
      item.resize(get<std::uint64_t>());
      extract(item.data(), item.size() * sizeof(typename T::value_type));
    } else if constexpr (requires { item.emplace_back(); }) {
      item.resize(get<std::uint64_t>());
      for (auto& element : item) get(element);
    } else if constexpr (Collection<T>) {
      for (auto left = get<std::uint64_t>(); left > 0; --left) item.insert(item.end(), get<typename T::value_type>());
    } else {
      std::apply([this](auto&... field) { (this->get(field), ...); }, Fields<T>::of(item));
    }
  }

  template <class K, class V, class Less>
  void get(std::map<K, V, Less>& items) {
    for (auto left = get<std::uint64_t>(); left > 0; --left) items.insert(items.end(), get<std::pair<K, V>>());
  }

  template <class T>
  void get(std::optional<T>& item) {
    if (get<bool>()) item = get<T>();
  }

 private:
  void extract(void* data, std::size_t size) {
    if (size > rest_.size()) fail_cut_short();
    if (size > 0) std::memcpy(data, rest_.data(), size);
    rest_ = rest_.subspan(size);
  }
  [[noreturn]] static void fail_cut_short();

  std::span<const std::byte> rest_;
};

template <class T>
[[nodiscard]] Message encode(const T& item) {
  Writer writer;
  writer.put(item);
  return writer.take();
}

template <class T>
[[nodiscard]] T decode(std::span<const std::byte> message) {
  return Reader(message).get<T>();
}

}  // namespace meshckpt::internal::wire
