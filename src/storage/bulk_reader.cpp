#include "storage/bulk_reader.hpp"

#include <algorithm>
#include <cstring>

#include "base/numbers.hpp"

namespace meshckpt::internal {
namespace {

/// Below this, the kernel's read-ahead is the better way.
constexpr std::int64_t least_direct_bytes = 512 * kib;
constexpr std::int64_t most_direct_bytes = 8 * mib;

}  // namespace

void BulkReader::read(const File& file, std::int64_t offset, std::span<std::byte> out) {
  while (!out.empty()) {
    const std::int64_t bytes = std::min(std::ssize(out), most_direct_bytes);
    const bool is_direct = direct_io_ && bytes >= least_direct_bytes && !file.is_cached(offset + bytes - 1);
    const std::int64_t done = is_direct ? read_direct(file, offset, out.first(bytes)) : 0;
    file.read(offset + done, out.subspan(done, bytes - done));
    offset += bytes;
    out = out.subspan(bytes);
  }
}

std::int64_t BulkReader::read_direct(const File& file, std::int64_t offset, std::span<std::byte> out) {
  constexpr std::int64_t alignment = File::direct_alignment;
  const std::int64_t lead = offset % alignment;
  const bool in_place =
      lead == 0 && out.size() % alignment == 0 && reinterpret_cast<std::uintptr_t>(out.data()) % alignment == 0;
  if (!in_place && aligned_.size() == 0) aligned_ = HostBuffer(most_direct_bytes + alignment);
  const std::span<std::byte> target =
      in_place ? out : std::span(aligned_.data(), round_up(lead + std::ssize(out), alignment));

  const std::optional<std::int64_t> got = file.read_direct(offset - lead, target);
  direct_io_ = got.has_value();
  const std::int64_t done = std::clamp(got.value_or(0) - lead, std::int64_t{0}, std::ssize(out));
  if (!in_place) std::memcpy(out.data(), target.data() + lead, done);
  return done;
}

}  // namespace meshckpt::internal
