#include <charconv>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "geometry/parsing.hpp"
#include "geometry/shape.hpp"
#include "meshckpt/box.hpp"

namespace meshckpt {
namespace {

std::int64_t parse_slice_number(std::string_view text) {
  std::int64_t number = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  if (error != std::errc{} || stop != end || text.starts_with('-')) {
    internal::fail(ErrorCode::invalid_argument, R"("{}" is not a number from 0 to 2^63-1)", internal::printable(text));
  }
  return number;
}

Box parse_slice_extents(std::string_view text, const Shape& shape) {
  const std::vector<std::string_view> extents = internal::split_trimmed(text, ':');
  if (extents.size() != shape.size()) {
    internal::fail(ErrorCode::invalid_argument,
                   R"(the shape has {} dimensions and the slice {}; write it like "2 4 0,1:-")", shape.size(),
                   extents.size());
  }
  Box box = Box::whole(shape);
  for (std::size_t d = 0; d < shape.size(); ++d) {
    if (extents[d] == "-") continue;
    const std::vector<std::string_view> numbers = internal::split_trimmed(extents[d], ',');
    if (numbers.size() != 2) {
      internal::fail(ErrorCode::invalid_argument, R"("{}" is neither "start,length" nor "-")",
                     internal::printable(extents[d]));
    }
    box.start[d] = parse_slice_number(numbers[0]);
    box.shape[d] = parse_slice_number(numbers[1]);
  }
  internal::check_box(box, shape);
  return box;
}

}  // namespace

Slice Slice::parse(std::string_view text, const Shape& shape_if_empty) {
  std::vector<std::string_view> words = internal::split_trimmed(text, ' ');
  std::erase(words, std::string_view{});
  if (words.empty()) return {shape_if_empty, Box::whole(shape_if_empty)};
  try {
    Slice slice;
    for (std::size_t d = 0; d + 1 < words.size(); ++d) slice.full_shape.push_back(parse_slice_number(words[d]));
    slice.box = parse_slice_extents(words.back(), slice.full_shape);
    return slice;
  } catch (const Error& error) {
    internal::fail(error.code(), R"(bad slice "{}": {})", internal::printable(text), error.cause());
  }
}

std::string to_string(const Slice& slice) {
  internal::check_box(slice.box, slice.full_shape);
  std::string text;
  for (const std::int64_t extent : slice.full_shape) text += fmt::format("{} ", extent);
  for (std::size_t d = 0; d < slice.full_shape.size(); ++d) {
    if (d > 0) text += ':';
    const bool whole = slice.box.shape[d] == slice.full_shape[d];
    text += whole ? "-" : fmt::format("{},{}", slice.box.start[d], slice.box.shape[d]);
  }
  return text;
}

}  // namespace meshckpt
