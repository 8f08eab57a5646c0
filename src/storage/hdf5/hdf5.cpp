#include "storage/hdf5/hdf5.hpp"

#include <charconv>
#include <vector>

#include "base/errors.hpp"
#include "geometry/shape.hpp"

#define MESHCKPT_HDF5_CAN_SKIP_LOCKS (H5_VERSION_GE(1, 12, 1) || (H5_VERSION_GE(1, 10, 7) && H5_VERS_MINOR == 10))

namespace meshckpt::internal::hdf5 {
namespace {

std::recursive_mutex& library_mutex() {
  static auto* mutex = new std::recursive_mutex;  // never destroyed: handles may close during exit
  return *mutex;
}

thread_local std::optional<Error> blamed_failure;

struct Reason {
  std::string innermost;
  int error_number = 0;
};

herr_t note_reason(unsigned /*depth*/, const H5E_error2_t* record, void* data) {
  Reason& reason = *static_cast<Reason*>(data);
  const std::string_view text = record->desc != nullptr ? record->desc : "";
  if (reason.innermost.empty()) reason.innermost = text;
  // HDF5 passes the system's reason on only as text.
  constexpr std::string_view marker = "errno = ";
  if (const auto at = text.rfind(marker); at != std::string_view::npos && reason.error_number == 0) {
    std::from_chars(text.data() + at + marker.size(), text.data() + text.size(), reason.error_number);
  }
  return 0;
}

Handle copy_of(const Scope& scope, hid_t type) {
  return Handle(scope.check(H5Tcopy(type), "make a type"));
}

Handle half_type(const Scope& scope, std::size_t exponent_bits) {
  const std::size_t mantissa_bits = 15 - exponent_bits;
  Handle type = copy_of(scope, H5T_IEEE_F32LE);
  scope.check(H5Tset_fields(*type, 15, mantissa_bits, exponent_bits, 0, mantissa_bits), "make a type");
  scope.check(H5Tset_size(*type, 2), "make a type");
  scope.check(H5Tset_ebias(*type, (std::size_t{1} << (exponent_bits - 1)) - 1), "make a type");
  return type;
}

Handle bool_type(const Scope& scope) {
  Handle type(scope.check(H5Tenum_create(H5T_STD_I8LE), "make a type"));
  const std::int8_t no = 0;
  const std::int8_t yes = 1;
  scope.check(H5Tenum_insert(*type, "FALSE", &no), "make a type");
  scope.check(H5Tenum_insert(*type, "TRUE", &yes), "make a type");
  return type;
}

std::vector<hsize_t> extents_of(const Shape& shape) {
  return {shape.begin(), shape.end()};
}

}  // namespace

Scope::Scope(std::string subject, ErrorCode code) : lock_(library_mutex()), subject_(std::move(subject)), code_(code) {
  silenced_ = H5Eget_auto2(H5E_DEFAULT, &printer_, &printer_data_) >= 0;
  if (silenced_) H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

Scope::~Scope() {
  blamed_failure.reset();
  if (silenced_) H5Eset_auto2(H5E_DEFAULT, printer_, printer_data_);
}

void Scope::blame(const std::optional<Error>& failure) {
  blamed_failure = failure;
}

void Scope::throw_last_error(std::string_view verb) const {
  Reason reason;
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, note_reason, &reason);
  H5Eclear2(H5E_DEFAULT);
  if (const auto failure = std::exchange(blamed_failure, std::nullopt)) throw Error(*failure);
  if (reason.error_number != 0) throw system_error(reason.error_number, verb, subject_);
  fail_on(subject_, code_, "cannot {}: HDF5 says \"{}\"", verb, reason.innermost);
}

Handle unlocked_access(const Scope& scope) {
  Handle access(scope.check(H5Pcreate(H5P_FILE_ACCESS), "make a property list"));
#if MESHCKPT_HDF5_CAN_SKIP_LOCKS
  scope.check(H5Pset_file_locking(*access, false, true), "turn file locking off");
#endif
  return access;
}

void use_checksummed_metadata(const Scope& scope, hid_t access) {
  scope.check(H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18), "choose HDF5's format");
}

Handle untimed_creation(const Scope& scope, hid_t kind) {
  Handle creation(scope.check(H5Pcreate(kind), "make a property list"));
  scope.check(H5Pset_obj_track_times(*creation, false), "make a property list");
  return creation;
}

Handle complex_type(const Scope& scope, hid_t part, const char* real, const char* imaginary) {
  const std::size_t part_bytes = H5Tget_size(part);
  Handle type(scope.check(H5Tcreate(H5T_COMPOUND, 2 * part_bytes), "make a type"));
  scope.check(H5Tinsert(*type, real, 0, part), "make a type");
  scope.check(H5Tinsert(*type, imaginary, part_bytes, part), "make a type");
  return type;
}

Handle stored_type(const Scope& scope, DType dtype) {
  switch (dtype) {
    case DType::boolean:
      return bool_type(scope);
    case DType::int8:
      return copy_of(scope, H5T_STD_I8LE);
    case DType::int16:
      return copy_of(scope, H5T_STD_I16LE);
    case DType::int32:
      return copy_of(scope, H5T_STD_I32LE);
    case DType::int64:
      return copy_of(scope, H5T_STD_I64LE);
    case DType::uint16:
      return copy_of(scope, H5T_STD_U16LE);
    case DType::uint32:
      return copy_of(scope, H5T_STD_U32LE);
    case DType::uint64:
      return copy_of(scope, H5T_STD_U64LE);
    case DType::float16:
      return half_type(scope, 5);
    case DType::bfloat16:
      return half_type(scope, 8);
    case DType::float32:
      return copy_of(scope, H5T_IEEE_F32LE);
    case DType::float64:
      return copy_of(scope, H5T_IEEE_F64LE);
    case DType::complex64:
      return complex_type(scope, H5T_IEEE_F32LE, "r", "i");
    case DType::complex128:
      return complex_type(scope, H5T_IEEE_F64LE, "r", "i");
    case DType::uint8:
    case DType::float8_e4m3fn:
    case DType::float8_e5m2:
    case DType::float8_e4m3fnuz:
    case DType::float8_e5m2fnuz:
    case DType::float8_e8m0fnu:
    case DType::float8_e4m3:
    case DType::float8_e3m4:
    case DType::float8_e4m3b11fnuz:
    case DType::int4:
    case DType::uint4:
    case DType::float4_e2m1fn:
    case DType::float4_e2m1fn_x2:
      return copy_of(scope, H5T_STD_U8LE);
  }
  fail(ErrorCode::invalid_argument, "{} is not a dtype", static_cast<int>(dtype));
}

Handle dataspace(const Scope& scope, const Shape& shape) {
  const hid_t space = shape.empty()
                          ? H5Screate(H5S_SCALAR)
                          : H5Screate_simple(static_cast<int>(shape.size()), extents_of(shape).data(), nullptr);
  return Handle(scope.check(space, "make a dataspace"));
}

void select_flat_range(const Scope& scope, hid_t space, const Shape& shape, std::int64_t begin, std::int64_t end) {
  if (end > begin && end - begin == element_count(shape)) {
    scope.check(H5Sselect_all(space), "select elements");
    return;
  }
  scope.check(H5Sselect_none(space), "select elements");
  const std::vector<hsize_t> once(shape.size(), 1);
  H5S_seloper_t operation = H5S_SELECT_SET;
  for (const Box& box : boxes_of_flat_range(shape, begin, end)) {
    scope.check(H5Sselect_hyperslab(space, std::exchange(operation, H5S_SELECT_OR), extents_of(box.start).data(),
                                    nullptr, once.data(), extents_of(box.shape).data()),
                "select elements");
  }
}

}  // namespace meshckpt::internal::hdf5
