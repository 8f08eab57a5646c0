#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "geometry/shape.hpp"

/// Safetensors files spelled out by hand, independently of the code that reads and writes them.
namespace meshckpt::test {

struct RawTensor {
  /// As it stands between quotes in JSON.
  std::string name;
  std::string dtype;
  Shape shape;
  std::string bytes;
};

template <class T>
[[nodiscard]] std::string bytes_of(const std::vector<T>& elements) {
  std::string bytes;
  for (const std::byte byte : std::as_bytes(std::span(elements))) bytes += static_cast<char>(byte);
  return bytes;
}

[[nodiscard]] inline std::string framed(std::string_view header, std::string_view data = {}) {
  return bytes_of<std::uint64_t>({header.size()}).append(header).append(data);
}

/// Nothing is padded, so tensors are aligned only by chance.
[[nodiscard]] inline std::string safetensors_file(const std::vector<RawTensor>& tensors,
                                                  const std::string& metadata = "{}") {
  std::string header = R"({"__metadata__":)" + metadata;
  std::string data;
  for (const RawTensor& tensor : tensors) {
    const auto begin = std::ssize(data);
    data += tensor.bytes;
    header += R"(,")" + tensor.name + R"(":{"dtype":")" + tensor.dtype + R"(","shape":)" +
              internal::format_shape(tensor.shape) + R"(,"data_offsets":)" +
              internal::format_shape({begin, std::ssize(data)}) + "}";
  }
  return framed(header + "}", data);
}

}  // namespace meshckpt::test
