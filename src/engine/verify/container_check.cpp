#include "engine/verify/container_check.hpp"

#include <algorithm>
#include <array>

#include "geometry/shape.hpp"
#include "plan/share.hpp"
#include "storage/format/envelope.hpp"
#include "storage/format/format.hpp"
#include "storage/hdf5/dataset.hpp"
#include "storage/sources/listed_files.hpp"

namespace meshckpt::internal {
namespace {

/// One file of a checkpoint, as HDF5 sees it. It never follows a link into another.
class Hdf5View {
 public:
  explicit Hdf5View(const File& file)
      : scope_(file.path().string(), ErrorCode::corrupt),
        file_(hdf5::open_to_read(scope_, file)),
        access_(hdf5::access_within_file(scope_)) {}

  [[nodiscard]] Stretch extent_of(const char* path) const {
    const hdf5::Handle dataset = open(path);
    const auto bytes = static_cast<std::int64_t>(H5Dget_storage_size(*dataset));
    const auto offset = bytes == 0 ? 0 : static_cast<std::int64_t>(H5Dget_offset(*dataset));
    return {0, offset, offset + bytes};
  }

  void check_dataset(const StoredTensor& tensor) const {
    const TensorInfo& info = tensor.info;
    const hdf5::Handle dataset = open(tensor.dataset_path().c_str());
    const hdf5::Handle space(scope_.check(H5Dget_space(*dataset), "read its shape"));
    std::array<hsize_t, H5S_MAX_RANK> extents{};
    const int rank = scope_.check(H5Sget_simple_extent_dims(*space, extents.data(), nullptr), "read its shape");
    require(Shape(extents.begin(), extents.begin() + rank) == info.shape, "shape");
    const hdf5::Handle type(scope_.check(H5Dget_type(*dataset), "read its type"));
    require(info.dtype ? H5Tequal(*type, *hdf5::stored_type(scope_, *info.dtype)) > 0
                       : std::cmp_equal(H5Tget_size(*type), info.element_bytes),
            "type");
    require(info.bytes() == 0 || std::cmp_equal(H5Dget_offset(*dataset), tensor.offset.value_or(0)), "place");
  }

  /// In state.h5, of a tensor that is in a part file.
  void check_link(const StoredTensor& tensor) const {
    const std::string dataset = tensor.dataset_path();
    const char* path = dataset.c_str();
    H5L_info_t link{};
    scope_.check(H5Lget_info(*file_, path, &link, *access_), "find its link");
    require(link.type == H5L_TYPE_EXTERNAL, "file");
    std::vector<char> value(link.u.val_size);
    scope_.check(H5Lget_val(*file_, path, value.data(), value.size(), *access_), "read its link");
    const char* file = nullptr;
    const char* object = nullptr;
    scope_.check(H5Lunpack_elink_val(value.data(), value.size(), nullptr, &file, &object), "read its link");
    require(file == format::file_name(tensor.file) && object == dataset, "file");
  }

 private:
  [[nodiscard]] hdf5::Handle open(const char* path) const {
    return hdf5::Handle(scope_.check(H5Dopen2(*file_, path, *access_), "open a dataset"));
  }

  static void require(bool agrees, std::string_view what) {
    if (!agrees) fail(ErrorCode::corrupt, "HDF5's metadata gives it another {} than the index does", what);
  }

  hdf5::Scope scope_;
  hdf5::Handle file_;
  hdf5::Handle access_;
};

/// The tensors of each file, and for state.h5 all the others too.
using TensorsByFile = std::map<std::uint32_t, std::vector<const StoredTensor*>>;

void check_datasets(const Inventory& inventory, ListedFiles& files, Team& team, DamageLog& log) {
  const Stretch all{0, 0, std::ssize(inventory.tensors)};
  TensorsByFile own;
  for_each_piece(share_of({&all, 1}, 1, team.rank(), team.size()), 1, [&](const Stretch& position) {
    const StoredTensor& tensor = inventory.tensors[position.begin];
    own[tensor.file].push_back(&tensor);
    if (tensor.file != 0) own[0].push_back(&tensor);
  });
  for (const auto& entry : own) {
    const std::uint32_t number = entry.first;
    const auto check_file = [&](DamageLog& into, const auto& attempt) {
      return into.attempt("file", inventory.files[number].path, [&] {
        files.read(number, [&](const File& file) {
          const Hdf5View view(file);
          for (const StoredTensor* tensor : entry.second) {
            attempt(tensor->info.name,
                    [&] { tensor->file == number ? view.check_dataset(*tensor) : view.check_link(*tensor); });
            team.note_progress();
          }
        });
      });
    };
    // Only a fault that outlasts the caches is worth naming tensor by tensor.
    if (DamageLog trial; check_file(trial, [](const std::string&, const auto& check) { check(); })) continue;
    check_file(log, [&](const std::string& name, const auto& check) { log.attempt("tensor", name, check); });
  }
}

/// What has checksums of its own in a file, apart from what its envelope covers.
std::vector<Stretch> data_in_file(const Inventory& inventory, std::size_t number, const File& file) {
  std::vector<Stretch> data;
  for (const StoredTensor& tensor : inventory.tensors) {
    const std::int64_t offset = tensor.offset.value_or(0);
    if (tensor.file == number) data.push_back({0, offset, offset + tensor.info.bytes()});
  }
  if (number != 0) return data;
  for (const StoredBlob& blob : inventory.blobs) data.push_back({0, blob.offset, blob.offset + blob.bytes});
  data.push_back(Hdf5View(file).extent_of(format::checksums_dataset));
  return data;
}

void require_zeros_between(const File& file, std::vector<Stretch> covered, Team& team) {
  std::ranges::sort(covered, {}, &Stretch::begin);
  covered.push_back({0, file.size(), file.size()});
  std::int64_t end = 0;
  for (const Stretch& next : covered) {
    const Stretch gap{0, std::exchange(end, std::max(end, next.end)), next.begin};
    for_each_piece({&gap, 1}, mib, [&](const Stretch& piece) {
      const std::size_t stray = file.read_text(piece.begin, piece.bytes()).find_first_not_of('\0');
      if (stray != std::string::npos)
        fail(ErrorCode::corrupt, "the padding at byte {} is not zero", piece.begin + stray);
      team.note_progress();
    });
  }
}

void check_envelope(const Inventory& inventory, std::size_t number, const File& file, Team& team) {
  const Envelope envelope = read_envelope(file);
  if (file.size() != envelope.file_bytes) {
    fail(ErrorCode::corrupt, "it has {} bytes, but was written with {}", file.size(), envelope.file_bytes);
  }
  std::vector<Stretch> covered = data_in_file(inventory, number, file);
  covered.push_back({0, Envelope::offset, Envelope::offset + envelope.bytes()});
  for (const Envelope::Range& range : envelope.ranges) {
    if (checksum_of_range(file, range.offset, range.bytes) != range.checksum) {
      fail(ErrorCode::corrupt, "its metadata has changed, between bytes {} and {}", range.offset,
           range.offset + range.bytes);
    }
    covered.push_back({0, range.offset, range.offset + range.bytes});
  }
  require_zeros_between(file, std::move(covered), team);
}

}  // namespace

void check_containers(const Inventory& inventory, Team& team, DamageLog& log) {
  ListedFiles files(inventory);
  check_datasets(inventory, files, team, log);
  for (std::uint32_t number = team.rank(); number < inventory.files.size(); number += team.size()) {
    log.attempt("file", inventory.files[number].path,
                [&] { files.read(number, [&](const File& file) { check_envelope(inventory, number, file, team); }); });
  }
}

}  // namespace meshckpt::internal
