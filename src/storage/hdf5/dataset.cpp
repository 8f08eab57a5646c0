#include "storage/hdf5/dataset.hpp"

#include <array>
#include <memory>
#include <vector>

#include "base/numbers.hpp"
#include "base/text.hpp"
#include "geometry/shape.hpp"

namespace meshckpt::internal::hdf5 {
namespace {

herr_t refuse_external_link(const char* /*parent_file*/, const char* /*parent_group*/, const char* /*file*/,
                            const char* /*object*/, unsigned* /*flags*/, hid_t /*access*/, void* /*data*/) {
  return -1;
}

herr_t note_attribute_name(hid_t /*object*/, const char* name, const H5A_info_t* /*info*/, void* names) noexcept {
  try {
    static_cast<std::vector<std::string>*>(names)->emplace_back(name);
    return 0;
  } catch (const std::bad_alloc&) {
    return -1;
  }
}

std::optional<std::string> string_attribute(const Scope& scope, hid_t object, const std::string& name) {
  constexpr std::string_view verb = "read an attribute";
  const Handle attribute(scope.check(H5Aopen(object, name.c_str(), H5P_DEFAULT), verb));
  const Handle type(scope.check(H5Aget_type(*attribute), verb));
  const Handle space(scope.check(H5Aget_space(*attribute), verb));
  if (H5Tget_class(*type) != H5T_STRING || H5Sget_simple_extent_type(*space) != H5S_SCALAR) return std::nullopt;
  if (H5Tis_variable_str(*type) > 0) {
    char* text = nullptr;
    scope.check(H5Aread(*attribute, *type, static_cast<void*>(&text)), verb);
    const std::unique_ptr<char, herr_t (*)(void*)> owner(text, H5free_memory);
    return text != nullptr ? text : "";
  }
  std::string text(H5Tget_size(*type), '\0');
  scope.check(H5Aread(*attribute, *type, text.data()), verb);
  return text.substr(0, text.find('\0'));
}

/// Keras stores types that NumPy lacks as opaque bytes, and names them in an attribute.
std::optional<DType> dtype_of_opaque(const Scope& scope, hid_t dataset, std::size_t bytes) {
  const Attributes attributes = string_attributes(scope, dataset);
  const auto name = attributes.find("dtype");
  const auto dtype = name == attributes.end() ? std::nullopt : parse_dtype(name->second);
  return dtype && size_of(*dtype) == bytes ? dtype : std::nullopt;
}

bool is_like(const Scope& scope, hid_t type, const Handle& expected, bool is_swapped) {
  if (is_swapped) scope.check(H5Tset_order(*expected, H5T_ORDER_BE), "make a type");
  return H5Tequal(type, *expected) > 0;
}

std::optional<DType> dtype_of_numbers(const Scope& scope, hid_t type, bool big_endian) {
  constexpr std::array candidates{DType::float32, DType::float64, DType::float16,   DType::bfloat16,   DType::int64,
                                  DType::int32,   DType::int16,   DType::int8,      DType::uint64,     DType::uint32,
                                  DType::uint16,  DType::uint8,   DType::complex64, DType::complex128, DType::boolean};
  for (const DType candidate : candidates) {
    if (size_of(candidate) != H5Tget_size(type)) continue;
    if (is_like(scope, type, stored_type(scope, candidate), big_endian && candidate != DType::boolean))
      return candidate;
  }
  return std::nullopt;
}

/// MATLAB has its own names for the parts of a complex number.
std::optional<DType> dtype_of_matlab_complex(const Scope& scope, hid_t type, bool big_endian) {
  if (H5Tget_class(type) != H5T_COMPOUND) return std::nullopt;
  if (is_like(scope, type, complex_type(scope, H5T_IEEE_F32LE, "real", "imag"), big_endian)) return DType::complex64;
  if (is_like(scope, type, complex_type(scope, H5T_IEEE_F64LE, "real", "imag"), big_endian)) return DType::complex128;
  return std::nullopt;
}

std::optional<Shape> shape_of_dataset(const Scope& scope, hid_t dataset) {
  const Handle space(scope.check(H5Dget_space(dataset), "read a shape"));
  if (H5Sget_simple_extent_type(*space) == H5S_NULL) return std::nullopt;
  std::vector<hsize_t> extents(scope.check(H5Sget_simple_extent_ndims(*space), "read a shape"));
  scope.check(H5Sget_simple_extent_dims(*space, extents.data(), nullptr), "read a shape");
  Shape shape;
  for (const hsize_t extent : extents) shape.push_back(narrow<std::int64_t>(extent));
  return shape;
}

}  // namespace

Handle access_within_file(const Scope& scope) {
  Handle access(scope.check(H5Pcreate(H5P_DATASET_ACCESS), "make a property list"));
  scope.check(H5Pset_elink_cb(*access, refuse_external_link, nullptr), "make a property list");
  return access;
}

std::optional<PlainDataset> as_plain_dataset(const Scope& scope, Handle dataset) {
  Handle creation(scope.check(H5Dget_create_plist(*dataset), "read a dataset's layout"));
  // Before its shape is asked for, which makes a virtual dataset open its sources.
  if (H5Pget_layout(*creation) == H5D_VIRTUAL || H5Pget_external_count(*creation) != 0) return std::nullopt;

  Handle type(scope.check(H5Dget_type(*dataset), "read a dataset's type"));
  const bool big_endian = H5Tget_order(*type) == H5T_ORDER_BE;
  const auto matlab_dtype = dtype_of_matlab_complex(scope, *type, big_endian);
  const auto usual_dtype = H5Tget_class(*type) == H5T_OPAQUE ? dtype_of_opaque(scope, *dataset, H5Tget_size(*type))
                                                             : dtype_of_numbers(scope, *type, big_endian);
  const auto dtype = usual_dtype ? usual_dtype : matlab_dtype;
  auto shape = shape_of_dataset(scope, *dataset);
  if (!dtype || !shape) return std::nullopt;
  check_shape(*shape, narrow<std::int64_t>(size_of(*dtype)));
  return PlainDataset{std::move(dataset), std::move(type), std::move(creation),     *dtype,
                      std::move(*shape),  big_endian,      matlab_dtype.has_value()};
}

Attributes string_attributes(const Scope& scope, hid_t object) {
  std::vector<std::string> names;
  scope.check(H5Aiterate2(object, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, note_attribute_name, &names),
              "list attributes");
  Attributes attributes;
  for (const std::string& name : names) {
    auto text = string_attribute(scope, object, name);
    if (text && is_utf8(name) && is_utf8(*text)) attributes[name] = std::move(*text);
  }
  return attributes;
}

}  // namespace meshckpt::internal::hdf5
