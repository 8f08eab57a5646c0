#include "storage/format/documents.hpp"

#include <array>
#include <bit>
#include <cstring>

#include "base/errors.hpp"
#include "base/hash.hpp"
#include "storage/format/format.hpp"

namespace meshckpt::internal {

std::string seal(std::string document, RunningChecksum start) {
  RunningChecksum whole = std::move(start);
  whole.add(std::as_bytes(std::span(document)));
  const auto trailer = std::bit_cast<std::array<char, sizeof(std::uint64_t)>>(whole.value());
  document.append(trailer.data(), trailer.size());
  if (whole.bytes() + std::ssize(trailer) > format::max_document_bytes) {
    fail(ErrorCode::invalid_argument, "the names, notes and attributes take more than the limit of 1 GiB");
  }
  return document;
}

std::string unseal(std::string stored) {
  std::uint64_t expected = 0;
  if (stored.size() < sizeof expected) fail(ErrorCode::corrupt, "it is too short");
  std::memcpy(&expected, stored.data() + stored.size() - sizeof expected, sizeof expected);
  stored.resize(stored.size() - sizeof expected);
  if (checksum(stored) != expected) fail(ErrorCode::corrupt, "its checksum does not match");
  return stored;
}

}  // namespace meshckpt::internal
