#include "storage/read/bulk_reader.hpp"

#include <algorithm>
#include <cstring>

#include "base/numbers.hpp"

namespace meshckpt::internal {
namespace {

/// Below this, the kernel's read-ahead is the better way.
constexpr std::int64_t least_direct_bytes = 512 * kib;
constexpr std::int64_t most_direct_bytes = 4 * mib;
/// Fits the CPU's cache.
constexpr std::int64_t slice_bytes = mib;

}  // namespace

void BulkReader::read(const File& file, std::int64_t offset, std::span<std::byte> out, const Filled& filled) {
  for (std::int64_t done = 0; done < std::ssize(out);) {
    const std::int64_t end = std::min(std::ssize(out), done + most_direct_bytes);
    const bool is_cold = direct_io_ && end - done >= least_direct_bytes && !file.is_cached(offset + end - 1);
    std::span<const std::byte> arrived;
    if (is_cold) arrived = read_direct(file, offset + done, out.subspan(done, end - done));
    while (!arrived.empty()) {
      const std::int64_t bytes = std::min(std::ssize(arrived), slice_bytes);
      if (arrived.data() != out.data() + done) std::memcpy(out.data() + done, arrived.data(), bytes);
      arrived = arrived.subspan(bytes);
      filled(done += bytes);
    }
    while (done < end) {
      const std::int64_t bytes = is_cold ? end - done : std::min(end - done, slice_bytes);
      file.read(offset + done, out.subspan(done, bytes));
      filled(done += bytes);
    }
  }
}

std::span<const std::byte> BulkReader::read_direct(const File& file, std::int64_t offset, std::span<std::byte> out) {
  constexpr std::int64_t alignment = File::direct_alignment;
  const std::int64_t lead = offset % alignment;
  const bool in_place =
      lead == 0 && out.size() % alignment == 0 && reinterpret_cast<std::uintptr_t>(out.data()) % alignment == 0;
  if (!in_place && aligned_.size() == 0) aligned_ = HostBuffer(most_direct_bytes + alignment);
  const std::span<std::byte> target =
      in_place ? out : std::span(aligned_.data(), round_up(lead + std::ssize(out), alignment));

  const std::optional<std::int64_t> got = file.read_direct(offset - lead, target);
  direct_io_ = got.has_value();
  return target.subspan(lead, std::clamp(got.value_or(0) - lead, std::int64_t{0}, std::ssize(out)));
}

}  // namespace meshckpt::internal
