#include "storage/format/envelope.hpp"

#include <algorithm>
#include <array>

#include "base/hash.hpp"
#include "base/numbers.hpp"
#include "base/running_checksum.hpp"

namespace meshckpt::internal {
namespace {

/// The record is 64-bit words: the file's size, the number of ranges, three for each range, and their checksum.
constexpr std::int64_t envelope_words(std::int64_t ranges) {
  return 3 * ranges + 3;
}

/// As many as fit in the rest of the header's page.
constexpr std::int64_t max_envelope_ranges = 83;
static_assert(Envelope::offset + 8 * envelope_words(max_envelope_ranges) <= 4 * kib);

}  // namespace

std::int64_t Envelope::bytes() const noexcept {
  return 8 * envelope_words(std::ssize(ranges));
}

void write_envelope(const File& file, const Envelope& envelope) {
  std::vector<std::int64_t> words = {envelope.file_bytes, std::ssize(envelope.ranges)};
  for (const Envelope::Range& range : envelope.ranges) {
    words.insert(words.end(), {range.offset, range.bytes, static_cast<std::int64_t>(range.checksum)});
  }
  words.push_back(static_cast<std::int64_t>(checksum(std::as_bytes(std::span(words)))));
  file.write(Envelope::offset, std::as_bytes(std::span(words)));
}

Envelope read_envelope(const File& file) {
  const auto check = [&](bool holds) {
    if (!holds) fail_on(file.path().string(), ErrorCode::corrupt, "the checksums in its header are damaged");
  };
  std::array<std::int64_t, envelope_words(max_envelope_ranges)> words{};
  file.read(Envelope::offset, std::as_writable_bytes(std::span(words)));
  check(words[0] >= 0 && words[1] >= 0 && words[1] <= max_envelope_ranges);
  const std::span<const std::int64_t> record = std::span(words).first(envelope_words(words[1]) - 1);
  check(checksum(std::as_bytes(record)) == static_cast<std::uint64_t>(words[record.size()]));

  Envelope envelope{words[0], {}};
  for (std::size_t at = 2; at < record.size(); at += 3) {
    const Envelope::Range range{record[at], record[at + 1], static_cast<std::uint64_t>(record[at + 2])};
    check(range.offset >= 0 && range.bytes >= 0 && range.bytes <= envelope.file_bytes - range.offset);
    envelope.ranges.push_back(range);
  }
  return envelope;
}

std::uint64_t checksum_of_range(const File& file, std::int64_t offset, std::int64_t bytes) {
  RunningChecksum sum;
  std::vector<std::byte> buffer(std::min(bytes, mib));
  for (std::int64_t done = 0; done < bytes; done += mib) {
    const std::span<std::byte> piece = std::span(buffer).first(std::min(mib, bytes - done));
    file.read(offset + done, piece);
    sum.add(piece);
  }
  return sum.value();
}

}  // namespace meshckpt::internal
