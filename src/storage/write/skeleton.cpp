#include "storage/write/skeleton.hpp"

#include <map>

#include "geometry/shape.hpp"
#include "storage/format/format.hpp"

namespace meshckpt::internal {
namespace {

/// Adds objects to an image.
class ImageEditor {
 public:
  ImageEditor(FileImage& image, std::size_t file)
      : scope_(format::file_name(file), ErrorCode::internal),
        image_(image),
        file_(image.open(scope_)),
        links_(scope_.check(H5Pcreate(H5P_LINK_CREATE), "make a property list")),
        datasets_(hdf5::untimed_creation(scope_, H5P_DATASET_CREATE)) {
    scope_.check(H5Pset_create_intermediate_group(*links_, 1), "make a property list");
    scope_.check(H5Pset_char_encoding(*links_, H5T_CSET_UTF8), "make a property list");
    scope_.check(H5Pset_layout(*datasets_, H5D_CONTIGUOUS), "make a property list");
    scope_.check(H5Pset_alloc_time(*datasets_, H5D_ALLOC_TIME_EARLY), "make a property list");
    scope_.check(H5Pset_fill_time(*datasets_, H5D_FILL_TIME_NEVER), "make a property list");
  }

  hdf5::Handle add_group(const char* path) {
    const hdf5::Handle creation = hdf5::untimed_creation(scope_, H5P_GROUP_CREATE);
    return hdf5::Handle(scope_.check(H5Gcreate2(*file_, path, *links_, *creation, H5P_DEFAULT), "create a group"));
  }

  void add_version() {
    const hdf5::Handle group = add_group(format::own_group);
    add_attribute(*group, format::version_attribute, H5T_STD_I32LE, &format::version);
  }

  /// Over a gap, which the ranks fill.
  void add_gap_dataset(const std::string& path, DType dtype, const Shape& shape, std::int64_t offset) {
    const bool has_bytes = element_count(shape) > 0;
    if (has_bytes) image_.place_next_dataset(offset);
    const hdf5::Handle dataset = add_dataset(path, dtype, shape);
    if (has_bytes) require_at(*dataset, offset, path);
    const bool hdf5_has_it =
        size_of(dtype) > 1 || dtype == DType::boolean || dtype == DType::int8 || dtype == DType::uint8;
    if (!hdf5_has_it) add_text_attribute(*dataset, "dtype", to_string(dtype));
  }

  /// Returns its address.
  std::int64_t add_overlay(std::int64_t begin, std::int64_t end) {
    image_.place_next_dataset(begin);
    const hdf5::Handle dataset = add_unnamed_dataset(DType::uint8, {end - begin});
    require_at(*dataset, begin, "the overlay");
    scope_.check(H5Oincr_refcount(*dataset), "keep a dataset");
    hobj_ref_t address = 0;
    scope_.check(H5Rcreate(&address, *dataset, ".", H5R_OBJECT, H5I_INVALID_HID), "refer to a dataset");
    return static_cast<std::int64_t>(address);
  }

  void add_document(const char* path, const std::string& document) {
    const hdf5::Handle dataset = add_dataset(path, DType::uint8, {std::ssize(document)});
    image_.put(static_cast<std::int64_t>(H5Dget_offset(*dataset)), std::as_bytes(std::span(document)));
  }

  void add_external_link(const std::string& path, std::size_t file) {
    scope_.check(
        H5Lcreate_external(format::file_name(file).c_str(), path.c_str(), *file_, path.c_str(), *links_, H5P_DEFAULT),
        "link to a part file");
  }

  void close() { scope_.check(H5Fclose(file_.release()), "close its image"); }

 private:
  hdf5::Handle add_unnamed_dataset(DType dtype, const Shape& shape) {
    hdf5::Handle& type = types_[dtype];
    if (!type) type = hdf5::stored_type(scope_, dtype);
    return hdf5::Handle(scope_.check(
        H5Dcreate_anon(*file_, *type, *hdf5::dataspace(scope_, shape), *datasets_, H5P_DEFAULT), "create a dataset"));
  }

  // Linked afterwards, since HDF5 allocates a very long link as it does a dataset's bytes.
  hdf5::Handle add_dataset(const std::string& path, DType dtype, const Shape& shape) {
    hdf5::Handle dataset = add_unnamed_dataset(dtype, shape);
    scope_.check(H5Olink(*dataset, *file_, path.c_str(), *links_, H5P_DEFAULT), "name a dataset");
    return dataset;
  }

  static void require_at(hid_t dataset, std::int64_t offset, const std::string& name) {
    if (std::cmp_not_equal(H5Dget_offset(dataset), offset)) {
      fail_on(name, ErrorCode::internal, "HDF5 did not put the dataset where it was planned");
    }
  }

  void add_attribute(hid_t object, const char* name, hid_t type, const void* value) {
    const hdf5::Handle attribute(scope_.check(
        H5Acreate2(object, name, type, *hdf5::dataspace(scope_, {}), H5P_DEFAULT, H5P_DEFAULT), "create an attribute"));
    scope_.check(H5Awrite(*attribute, type, value), "write an attribute");
  }

  void add_text_attribute(hid_t object, const char* name, std::string_view text) {
    const hdf5::Handle type(scope_.check(H5Tcopy(H5T_C_S1), "make a type"));
    scope_.check(H5Tset_size(*type, text.size() + 1), "make a type");
    add_attribute(object, name, *type, std::string(text).c_str());
  }

  hdf5::Scope scope_;
  FileImage& image_;
  hdf5::Handle file_;
  hdf5::Handle links_;
  hdf5::Handle datasets_;
  std::map<DType, hdf5::Handle> types_;
};

void add_tensor(ImageEditor& editor, const StoredTensor& tensor, std::size_t file) {
  if (tensor.file != file) {
    editor.add_external_link(tensor.dataset_path(), tensor.file);
  } else if (tensor.info.dtype && tensor.offset) {
    editor.add_gap_dataset(tensor.dataset_path(), *tensor.info.dtype, tensor.info.shape, *tensor.offset);
  }
}

}  // namespace

Skeleton build_skeleton(const Index& index, const FileLayout& layout, std::size_t file, std::int64_t checksum_bytes,
                        const std::function<void()>& note_progress) {
  const bool is_main = file == 0;
  const std::int64_t data_end = layout.files[file].data_end;
  Skeleton skeleton;
  ImageEditor editor(skeleton.image, file);
  skeleton.image.put(format::stamp_offset, std::as_bytes(std::span(format::stamp)));
  skeleton.image.leave_gap_until(data_end + (is_main ? checksum_bytes : 0));
  if (data_end > layout.alignment) skeleton.overlay = editor.add_overlay(layout.alignment, data_end);
  editor.add_group(format::tensor_group);
  for (const StoredTensor& tensor : index.tensors) {
    if (!is_main && tensor.file != file) continue;
    add_tensor(editor, tensor, file);
    note_progress();
  }
  if (is_main) {
    editor.add_version();
    editor.add_gap_dataset(format::checksums_dataset, DType::uint64, {checksum_bytes / 8}, data_end);
    editor.add_document(format::index_dataset, seal(write_index(index)));
  }
  editor.close();
  return skeleton;
}

FileImage complete_main_file(FileImage main, ByteRange blobs, DocumentEnd manifest) {
  const Envelope::Range start{blobs.offset + blobs.bytes, manifest.start.bytes(), manifest.start.value()};
  const std::string end = seal(std::move(manifest.text), std::move(manifest.start));
  if (start.bytes > 0) main.cover(start);
  {
    ImageEditor editor(main, 0);
    main.leave_gap_until(start.offset + start.bytes, std::as_bytes(std::span(end)));
    editor.add_gap_dataset(format::blobs_dataset, DType::uint8, {blobs.bytes}, blobs.offset);
    editor.add_gap_dataset(format::manifest_dataset, DType::uint8, {start.bytes + std::ssize(end)}, start.offset);
    editor.close();
  }
  return main;
}

}  // namespace meshckpt::internal
