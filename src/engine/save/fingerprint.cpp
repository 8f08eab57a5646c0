#include "engine/save/fingerprint.hpp"

#include <vector>

#include "base/hash.hpp"
#include "base/numbers.hpp"
#include "geometry/shape.hpp"

namespace meshckpt::internal {
namespace {

constexpr std::int64_t fingerprint_slice_bytes = 4 * mib;

}  // namespace

Fingerprinter::Fingerprinter(Channel& channel, Copier& copier)
    : channel_(channel), copier_(copier), scratch_(copier.host_buffer(fingerprint_slice_bytes)) {}

std::uint64_t Fingerprinter::of(const View& view) {
  const auto width = static_cast<std::int64_t>(size_of(view.dtype));
  const bool is_ready = view.memory == Memory::host && view.is_dense();
  std::vector<std::uint64_t> slices;
  for (std::int64_t begin = 0; begin < view.bytes(); begin += fingerprint_slice_bytes) {
    const std::int64_t end = std::min(begin + fingerprint_slice_bytes, view.bytes());
    if (!is_ready) {
      const Shape shape = view.shape.to_shape();
      const Region whole = Region::of(Box::whole(shape));
      std::byte* at = scratch_.data();
      for (const Box& box : boxes_of_flat_range(shape, begin / width, end / width)) {
        copier_.copy(view.part(whole, Region::of(box)), View::dense(at, view.dtype, box.shape));
        at += box.size() * width;
      }
      copier_.finish();
    }
    slices.push_back(checksum({is_ready ? view.data + begin : scratch_.data(), static_cast<std::size_t>(end - begin)}));
    channel_.note_progress();
  }
  return checksum(std::as_bytes(std::span(slices)));
}

std::vector<std::uint64_t> Fingerprinter::of_each(std::span<const View> views) {
  std::vector<std::uint64_t> hashes;
  std::vector<View> batch;
  for (auto next = views.begin(); next != views.end();) {
    batch.clear();
    for (std::int64_t used = 0; next != views.end(); ++next) {
      if (next->memory == Memory::host || used + next->bytes() > scratch_.size()) break;
      copier_.copy(*next, batch.emplace_back(View::dense(scratch_.data() + used, next->dtype, next->shape)));
      used += next->bytes();
    }
    if (batch.empty()) batch.push_back(*next++);
    copier_.finish();
    for (const View& view : batch) hashes.push_back(of(view));
  }
  return hashes;
}

}  // namespace meshckpt::internal
