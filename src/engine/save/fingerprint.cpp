#include "engine/save/fingerprint.hpp"

#include <tuple>

#include "base/hash.hpp"
#include "base/numbers.hpp"
#include "geometry/shape.hpp"

namespace meshckpt::internal {
namespace {

/// The most in one slice, and in one batch.
constexpr std::int64_t fingerprint_slice_bytes = 4 * mib;
constexpr std::size_t batches_on_the_bus = 3;
constexpr std::size_t hashing_threads = 4;

}  // namespace

Fingerprinter::Fingerprinter(MeshContext& mesh)
    : channel_(mesh.channel()),
      copier_(mesh),
      scratch_(copier_.host_buffer(fingerprint_slice_bytes * std::tuple_size_v<decltype(batches_)>)),
      lanes_("meshckpt-hash", hashing_threads) {}

std::vector<std::uint64_t> Fingerprinter::of_each(std::span<const View> views) {
  const auto slices_of = [](const View& view) { return ceil_div(view.bytes(), fingerprint_slice_bytes); };
  for (const View& view : views) slice_hashes_.resize(slice_hashes_.size() + slices_of(view));
  auto next_hash = slice_hashes_.begin();
  for (const View& view : views) {
    for (std::int64_t begin = 0; begin < view.bytes(); begin += fingerprint_slice_bytes) {
      add_slice(view, begin, std::min(begin + fingerprint_slice_bytes, view.bytes()), *next_hash++);
    }
  }
  while (oldest_ < filling_) hash_oldest();
  // Here, so that a few small tensors start no thread.
  copier_.finish();
  batch(filling_).hash();
  for (const Batch& earlier : batches_) earlier.hashed.finish();

  std::vector<std::uint64_t> hashes;
  std::span<const std::uint64_t> left = slice_hashes_;
  for (const View& view : views) {
    hashes.push_back(checksum(std::as_bytes(left.first(slices_of(view)))));
    left = left.subspan(slices_of(view));
  }
  return hashes;
}

void Fingerprinter::add_slice(const View& view, std::int64_t begin, std::int64_t end, std::uint64_t& hash) {
  if (batch(filling_).bytes + end - begin > fingerprint_slice_bytes) begin_batch();
  Batch& open = batch(filling_);
  std::byte* at = scratch_.data() + filling_ % batches_.size() * fingerprint_slice_bytes + open.bytes;
  const bool is_ready = view.memory == Memory::host && view.is_dense();
  open.slices.emplace_back(std::span(is_ready ? view.data + begin : at, end - begin), &hash);
  open.bytes += end - begin;
  if (is_ready) return;
  if (end - begin == view.bytes()) return copier_.copy(view, View::dense(at, view.dtype, view.shape));

  const auto width = static_cast<std::int64_t>(size_of(view.dtype));
  const Shape shape = view.shape.to_shape();
  const Region whole = Region::of(Box::whole(shape));
  for (const Box& box : boxes_of_flat_range(shape, begin / width, end / width)) {
    copier_.copy(view.part(whole, Region::of(box)), View::dense(at, view.dtype, box.shape));
    at += box.size() * width;
  }
}

void Fingerprinter::begin_batch() {
  batch(filling_++).copied = copier_.mark();
  if (filling_ - oldest_ >= batches_on_the_bus) hash_oldest();
  batch(filling_).hashed.finish();
  batch(filling_) = {};
  channel_.note_progress();
}

void Fingerprinter::hash_oldest() {
  Batch& oldest = batch(oldest_++);
  copier_.wait(oldest.copied);
  oldest.hashed = lanes_.give([&oldest](std::size_t /*lane*/) { oldest.hash(); });
}

void Fingerprinter::Batch::hash() const {
  for (const auto& [slice, result] : slices) *result = checksum(slice);
}

}  // namespace meshckpt::internal
