#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "storage/format/document_fields.hpp"

namespace meshckpt::internal::document {

/// Builds a tree as `Json::parse` does, but hands over the items of one list under the root and keeps none of them.
/// A tree takes several times the memory of its text. The library's own filter searches a list after each object in
/// it, which hostile input can make quadratic.
class SiftingParser {
 public:
  using Take = std::function<void(const Json& item)>;

  [[nodiscard]] static Json parse(std::string_view text, std::string_view list, const Take& take) {
    SiftingParser parser(list, take);
    Json::sax_parse(text, &parser);
    return std::move(parser.root_);
  }

  bool null() { return add(nullptr); }
  bool boolean(bool flag) { return add(flag); }
  bool number_integer(std::int64_t number) { return add(number); }
  bool number_unsigned(std::uint64_t number) { return add(number); }
  bool number_float(double number, const std::string& /*text*/) { return add(number); }
  bool string(const std::string& text) { return add(text); }
  bool binary(const Json::binary_t& bytes) { return add(bytes); }
  bool start_object(std::size_t /*size*/) { return enter(Json::object()); }
  bool start_array(std::size_t /*size*/) { return enter(Json::array()); }
  bool end_object() { return leave(); }
  bool end_array() { return leave(); }

  bool key(const std::string& name) {
    if (open_.size() == 1) is_in_list_ = name == list_;
    key_ = name;
    return true;
  }

  template <class Exception>
  bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const Exception& error) {
    throw error;
  }

 private:
  SiftingParser(std::string_view list, const Take& take) : list_(list), take_(take) {}

  Json& place(Json value) {
    if (open_.empty()) return root_ = std::move(value);
    Json& parent = *open_.back();
    return (parent.is_array() ? parent.emplace_back() : parent[key_]) = std::move(value);
  }

  bool add(Json value) {
    place(std::move(value));
    return sift();
  }

  bool enter(Json container) {
    open_.push_back(&place(std::move(container)));
    return true;
  }

  bool leave() {
    open_.pop_back();
    return sift();
  }

  /// Once a value is whole.
  bool sift() {
    if (!is_in_list_ || open_.size() != 2 || !open_.back()->is_array()) return true;
    take_(open_.back()->back());
    open_.back()->clear();
    return true;
  }

  std::string_view list_;
  const Take& take_;
  Json root_;
  /// The containers that have begun and not ended, from the root down.
  std::vector<Json*> open_;
  std::string key_;
  bool is_in_list_ = false;
};

}  // namespace meshckpt::internal::document
