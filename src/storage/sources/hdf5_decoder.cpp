#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "geometry/shape.hpp"
#include "storage/hdf5/dataset.hpp"
#include "storage/sources/hdf5_source.hpp"

namespace meshckpt::internal {
namespace {

constexpr double max_chunk_cache_bytes = 1 << 30;
constexpr double max_chunk_cache_slots = 1 << 22;

/// Makes HDF5's cache hold all the chunks that a row-major read has begun and not finished, which lie side by side in
/// the dimensions after the first one that a chunk spans. It fills only as chunks are read.
void fit_chunk_cache(const hdf5::Scope& scope, const hdf5::PlainDataset& plain, hid_t access) {
  std::vector<hsize_t> chunk(plain.shape.size());
  scope.check(H5Pget_chunk(*plain.creation, narrow<int>(chunk.size()), chunk.data()), "read its chunk shape");
  // Doubles, since a damaged file may hold any numbers.
  auto chunk_bytes = static_cast<double>(size_of(plain.dtype));
  double chunks = 1;
  double slots = 2;
  bool spanned = false;
  for (std::size_t d = 0; d < chunk.size(); ++d) {
    const std::int64_t extent = std::max<std::int64_t>(narrow<std::int64_t>(chunk[d]), 1);
    const auto across = static_cast<std::uint64_t>(spanned ? ceil_div(plain.shape[d], extent) : 1);
    chunk_bytes *= static_cast<double>(extent);
    chunks *= static_cast<double>(across);
    slots *= static_cast<double>(std::bit_ceil(across));  // HDF5 hashes positions by bits, and evicts on a collision
    spanned = spanned || extent > 1;
  }
  const double bytes = std::max(chunk_bytes, std::min((chunks + 1) * chunk_bytes, max_chunk_cache_bytes));
  scope.check(H5Pset_chunk_cache(access, static_cast<std::size_t>(std::min(slots, max_chunk_cache_slots)) + 1,
                                 static_cast<std::size_t>(std::min(bytes, 8 * max_chunk_cache_bytes)), 1),
              "size its chunk cache");
}

void require_filters(const hdf5::Scope& scope, const hdf5::PlainDataset& plain, const std::string& name) {
  const auto count = static_cast<unsigned>(scope.check(H5Pget_nfilters(*plain.creation), "read its filters"));
  bool is_scaled = false;
  for (unsigned i = 0; i < count; ++i) {
    std::array<char, 64> label{};
    unsigned flags = 0;
    const H5Z_filter_t filter = scope.check(
        H5Pget_filter2(*plain.creation, i, &flags, nullptr, nullptr, label.size() - 1, label.data(), nullptr),
        "read its filters");
    is_scaled = is_scaled || filter == H5Z_FILTER_SCALEOFFSET;
    if (filter == hdf5::lzf_filter_id) {
      if (is_scaled) fail_on(name, ErrorCode::unsupported, "it has both the scale-offset and the lzf filter");
      hdf5::provide_lzf_filter(scope);
    }
    if (H5Zfilter_avail(filter) <= 0) {
      fail_on(name, ErrorCode::unsupported,
              "it needs HDF5's filter {} ({}), which is not installed (name its folder in HDF5_PLUGIN_PATH)", filter,
              printable(label.data()));
    }
  }
}

hdf5::PlainDataset open_listed(const hdf5::Scope& scope, hid_t file, const StoredTensor& tensor, hid_t access) {
  auto plain = hdf5::as_plain_dataset(
      scope, hdf5::Handle(scope.check(H5Dopen2(file, tensor.dataset_path().c_str(), access), "open its dataset")));
  if (!plain || plain->shape != tensor.info.shape || plain->dtype != tensor.info.dtype) {
    fail_on(tensor.info.name, ErrorCode::corrupt, "its dataset has changed since the file was listed");
  }
  return std::move(*plain);
}

hdf5::PlainDataset open_to_decode(const hdf5::Scope& scope, hid_t file, const StoredTensor& tensor) {
  const hdf5::Handle access = hdf5::access_within_file(scope);
  {
    hdf5::PlainDataset plain = open_listed(scope, file, tensor, *access);
    if (H5Pget_layout(*plain.creation) != H5D_CHUNKED) return plain;
    require_filters(scope, plain, tensor.info.name);
    fit_chunk_cache(scope, plain, *access);
  }
  return open_listed(scope, file, tensor, *access);  // a cache is sized only when its dataset is opened
}

/// Box by box, each into memory of its own shape: otherwise HDF5 finds the chunk of each element one at a time.
void read_elements(const hdf5::Scope& scope, const hdf5::PlainDataset& plain, std::int64_t begin, std::int64_t end,
                   std::byte* out) {
  const hdf5::Handle stored = hdf5::dataspace(scope, plain.shape);
  for (const Box& box : boxes_of_flat_range(plain.shape, begin, end)) {
    hdf5::select_flat_range(scope, *stored, plain.shape, begin, begin + box.size());
    scope.check(H5Dread(*plain.dataset, *plain.type, *hdf5::dataspace(scope, box.shape), *stored, H5P_DEFAULT, out),
                "decode it");
    begin += box.size();
    out += box.size() * size_of(plain.dtype);
  }
}

template <std::size_t Width>
void reverse_each(std::span<std::byte> bytes) {
  for (std::size_t at = 0; at < bytes.size(); at += Width) std::ranges::reverse(bytes.subspan(at).first<Width>());
}

void swap_byte_order(std::span<std::byte> bytes, DType dtype) {
  const bool is_complex = dtype == DType::complex64 || dtype == DType::complex128;
  const std::size_t width = size_of(dtype) / (is_complex ? 2 : 1);
  if (width == 2) reverse_each<2>(bytes);
  if (width == 4) reverse_each<4>(bytes);
  if (width == 8) reverse_each<8>(bytes);
}

}  // namespace

struct Hdf5Decoder::OpenDataset {
  hdf5::Handle file;
  std::uint32_t tensor = 0;
  std::optional<hdf5::PlainDataset> plain;
};

Hdf5Decoder::Hdf5Decoder(const Inventory& inventory, std::uint32_t number, std::shared_ptr<const File> file)
    : inventory_(inventory), file_(std::move(file)) {
  const hdf5::Scope scope(file_->path().string(), ErrorCode::corrupt);
  open_ = std::make_unique<OpenDataset>(
      OpenDataset{hdf5::open_to_read(scope, *file_, inventory.files[number].member), 0, std::nullopt});
}

Hdf5Decoder::~Hdf5Decoder() {
  const hdf5::Scope scope({}, ErrorCode::io);
  open_.reset();
}

void Hdf5Decoder::read(std::uint32_t tensor, std::int64_t begin, std::span<std::byte> out) {
  if (out.empty()) return;
  const StoredTensor& stored = inventory_.tensors[tensor];
  const hdf5::Scope scope(stored.info.name, ErrorCode::corrupt);
  std::optional<hdf5::PlainDataset>& plain = open_->plain;
  if (!plain || open_->tensor != tensor) {
    plain.reset();
    plain = open_to_decode(scope, *open_->file, stored);
    open_->tensor = tensor;
  }
  std::ranges::fill(out, std::byte{0});  // HDF5 may leave alone what was never written
  const std::int64_t width = stored.info.element_bytes;
  read_elements(scope, *plain, begin / width, (begin + std::ssize(out)) / width, out.data());
  if (plain->big_endian) swap_byte_order(out, plain->dtype);
}

}  // namespace meshckpt::internal
