#include "storage/sources/hdf5_source.hpp"

#include <algorithm>
#include <vector>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "storage/hdf5/dataset.hpp"
#include "storage/sources/listed_files.hpp"

namespace meshckpt::internal {
namespace {

struct PlainLink {
  std::string path;
  bool is_hard = false;
};

herr_t note_plain_link(hid_t /*group*/, const char* path, const H5L_info_t* info, void* links) noexcept {
  try {
    static_cast<std::vector<PlainLink>*>(links)->push_back({path, info->type == H5L_TYPE_HARD});
    return 0;
  } catch (const std::bad_alloc&) {
    return -1;
  }
}

Inventory empty_hdf5_inventory(const File& file, std::optional<ByteRange> member) {
  Inventory inventory;
  inventory.kind = SourceKind::hdf5;
  StoredFile& listed = inventory.files.emplace_back(identify(file));
  listed.path = std::filesystem::absolute(file.path());
  listed.member = member;
  return inventory;
}

class PlainFileLister {
 public:
  PlainFileLister(const File& file, std::optional<ByteRange> member)
      : inventory_(empty_hdf5_inventory(file, member)),
        scope_(file.path().string(), ErrorCode::corrupt),
        file_(hdf5::open_to_read(scope_, file, member)),
        access_(hdf5::access_within_file(scope_)) {}

  Inventory list() && {
    // A group's members follow it directly. HDF5 enters each group once, and only through a hard link.
    std::vector<PlainLink> links;
    scope_.check(H5Lvisit(*file_, H5_INDEX_NAME, H5_ITER_NATIVE, note_plain_link, &links), "list its datasets");
    for (std::size_t i = 0; i < links.size(); ++i) {
      const bool was_entered = i + 1 < links.size() && links[i + 1].path.starts_with(links[i].path + "/");
      if (!was_entered) add(links[i]);
    }
    const hdf5::Handle root(scope_.check(H5Gopen2(*file_, "/", H5P_DEFAULT), "open its root"));
    inventory_.metadata.attributes = hdf5::string_attributes(scope_, *root);
    std::ranges::sort(inventory_.tensors, {}, [](const StoredTensor& t) -> const std::string& { return t.info.name; });
    std::ranges::sort(inventory_.skipped);
    return std::move(inventory_);
  }

 private:
  void add(const PlainLink& link) {
    // Other links may lead nowhere, or outside.
    hdf5::Handle object(H5Oopen(*file_, link.path.c_str(), *access_));
    if (link.is_hard) scope_.check(*object, "open " + printable(link.path));
    const H5I_type_t kind = object ? H5Iget_type(*object) : H5I_BADID;
    if (kind == H5I_DATATYPE || (kind == H5I_GROUP && is_empty_group(*object))) return;
    if (kind == H5I_DATASET && is_utf8(link.path)) {
      if (const auto plain = checked_dataset(link.path, std::move(object))) return add_tensor(link.path, *plain);
    }
    inventory_.skipped.push_back(is_utf8(link.path) ? link.path : printable(link.path));
  }

  [[nodiscard]] bool is_empty_group(hid_t group) const {
    H5G_info_t info{};
    scope_.check(H5Gget_info(group, &info), "read a group");
    return info.nlinks == 0;
  }

  [[nodiscard]] std::optional<hdf5::PlainDataset> checked_dataset(const std::string& name, hdf5::Handle dataset) const {
    try {
      return hdf5::as_plain_dataset(scope_, std::move(dataset));
    } catch (const Error& error) {
      const ErrorCode code = error.code() == ErrorCode::invalid_argument ? ErrorCode::corrupt : error.code();
      fail_on(inventory_.files.front().path, code, "{}: {}", printable(name), error.cause());
    }
  }

  void add_tensor(const std::string& name, const hdf5::PlainDataset& plain) {
    StoredTensor tensor;
    tensor.dataset = "/" + name;
    tensor.info = {.name = name,
                   .shape = plain.shape,
                   .dtype = plain.dtype,
                   .dtype_name = std::string(to_string(plain.dtype)),
                   .element_bytes = narrow<std::int64_t>(size_of(plain.dtype))};
    tensor.offset = raw_offset(tensor.info, plain);
    tensor.is_optional = plain.is_matlab_complex;
    inventory_.tensors.push_back(std::move(tensor));
  }

  /// Where the bytes are, if they can be read without HDF5.
  [[nodiscard]] std::optional<std::int64_t> raw_offset(const TensorInfo& info, const hdf5::PlainDataset& plain) const {
    if (info.bytes() == 0) return 0;
    const hsize_t stored_bytes = H5Dget_storage_size(*plain.dataset);
    if (H5Pget_layout(*plain.creation) != H5D_CONTIGUOUS || stored_bytes == 0) return std::nullopt;
    const StoredFile& file = inventory_.files.front();
    const ByteRange whole = file.member.value_or(ByteRange{0, file.bytes});
    const haddr_t offset = H5Dget_offset(*plain.dataset);
    if (std::cmp_less(stored_bytes, info.bytes()) || std::cmp_greater(offset, whole.bytes - info.bytes())) {
      fail_on(file.path, ErrorCode::corrupt, "the data of {} is cut off", printable(info.name));
    }
    if (plain.big_endian) return std::nullopt;
    return whole.offset + static_cast<std::int64_t>(offset);
  }

  Inventory inventory_;
  hdf5::Scope scope_;
  hdf5::Handle file_;
  hdf5::Handle access_;
};

}  // namespace

Inventory read_hdf5_inventory(const File& file, std::optional<ByteRange> member) {
  try {
    return PlainFileLister(file, member).list();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::corrupt || error.cause().find("bad version number") == std::string::npos) throw;
    fail_on(error.subject(), ErrorCode::unsupported,
            "{}  (unless it is damaged, it needs a later HDF5 than {}.{}.{}: write it again without libver=\"latest\")",
            error.cause(), H5_VERS_MAJOR, H5_VERS_MINOR, H5_VERS_RELEASE);
  }
}

}  // namespace meshckpt::internal
