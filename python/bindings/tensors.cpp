#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "handles.hpp"

namespace meshckpt::python {
namespace {

/// One array of the caller's, as a piece of memory.
struct Borrowed {
  Export memory;
  DType dtype;
  Memory place;
  bool writable;

  [[nodiscard]] Shape shape() const { return {memory.shape_ptr(), memory.shape_ptr() + memory.ndim()}; }
  [[nodiscard]] Shape strides() const { return {memory.stride_ptr(), memory.stride_ptr() + memory.ndim()}; }

  [[nodiscard]] bool prevents_donation() const { return place == Memory::device && !writable; }

  [[nodiscard]] Buffer buffer(std::optional<std::size_t> bytes = std::nullopt) const {
    if (!writable) return {memory.data(), bytes, place};
    return {const_cast<void*>(memory.data()), bytes, place};
  }
};

std::string exported_dtype_name(const nb::dlpack::dtype& dtype) {
  // By DLPack's type code. The first seven take their width as a suffix.
  static constexpr std::array families = {"int",           "uint",
                                          "float",         "handle",
                                          "bfloat",        "complex",
                                          "bool",          "float8_e3m4",
                                          "float8_e4m3",   "float8_e4m3b11fnuz",
                                          "float8_e4m3fn", "float8_e4m3fnuz",
                                          "float8_e5m2",   "float8_e5m2fnuz",
                                          "float8_e8m0fnu"};
  constexpr std::size_t first_without_suffix = 6;
  if (dtype.lanes != 1 || dtype.code >= families.size()) return "with DLPack code " + std::to_string(dtype.code);
  return families.at(dtype.code) + (dtype.code < first_without_suffix ? std::to_string(dtype.bits) : "");
}

Memory place_of(const Export& memory) {
  const int device = memory.device_type();
  if (device == nb::device::cpu::value || device == nb::device::cuda_host::value) return Memory::host;
  if (device == nb::device::cuda::value || device == nb::device::cuda_managed::value) return Memory::device;
  throw Error(ErrorCode::unsupported,
              "the array is in neither host nor CUDA memory (DLPack device type " + std::to_string(device) + ")");
}

void borrow_array(Borrowed* self, nb::handle source, const std::optional<std::string>& dtype_name, bool writable) {
  Export memory;
  nb::ndarray<> changeable;
  writable = writable && nb::try_cast(source, changeable, /*convert=*/false);
  if (writable) {
    memory = Export(changeable);
  } else if (!nb::try_cast(source, memory, /*convert=*/false)) {
    throw Error(ErrorCode::invalid_argument, "the array's memory is not offered through DLPack or as a plain buffer");
  }
  const DType dtype = dtype_named(dtype_name.value_or(exported_dtype_name(memory.dtype())));
  if (size_of(dtype) != memory.itemsize()) {
    throw Error(ErrorCode::invalid_argument, "an array of " + exported_dtype_name(memory.dtype()) + " cannot hold " +
                                                 std::string(to_string(dtype)) + ": their widths differ");
  }
  new (self) Borrowed{memory, dtype, place_of(memory), writable};
}

TensorHandle from_pieces(const std::string& dtype, const Shape& shape,
                         const std::vector<std::pair<Shape, Borrowed>>& parts) {
  std::vector<Piece> pieces;
  std::vector<Export> exports;
  for (const auto& [start, array] : parts) {
    if (array.dtype != dtype_named(dtype)) {
      throw Error(ErrorCode::invalid_argument,
                  "one piece is " + std::string(to_string(array.dtype)) + ", and the tensor is " + dtype);
    }
    pieces.push_back({{start, array.shape()}, array.buffer(), array.strides()});
    exports.push_back(array.memory);
  }
  return {Tensor::pieces(dtype_named(dtype), shape, std::move(pieces)), std::move(exports),
          std::ranges::any_of(parts, [](const auto& part) { return part.second.prevents_donation(); })};
}

TensorHandle from_flat_range(const Borrowed& array, const Shape& shape, std::int64_t begin, std::int64_t end,
                             const std::optional<std::pair<Shape, Shape>>& within) {
  if (array.memory.ndim() != 1 || (array.memory.size() > 1 && array.memory.stride(0) != 1)) {
    throw Error(ErrorCode::invalid_argument, "a flat range needs a contiguous array of one dimension");
  }
  const auto box = within ? std::optional(Box{within->first, within->second}) : std::nullopt;
  return {Tensor::flat_range(array.dtype, array.buffer(array.memory.nbytes()), shape, begin, end, box),
          {array.memory},
          array.prevents_donation()};
}

/// Where a rank's pieces of a tensor lie in one strided array, wherever that is. It can be kept from save to save.
struct Arrangement {
  /// The start in the tensor, the shape, and the position of the first element in the array.
  using Part = std::tuple<Shape, Shape, std::int64_t>;

  [[nodiscard]] TensorHandle at(std::uintptr_t address, bool on_device, nb::object owner) const {
    std::vector<Piece> pieces;
    pieces.reserve(parts.size());
    for (const auto& [start, extents, position] : parts) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      auto* first = reinterpret_cast<std::byte*>(address + position * size_of(dtype));
      pieces.push_back({{start, extents}, {first, std::nullopt, on_device ? Memory::device : Memory::host}, strides});
    }
    return {.tensor = Tensor::pieces(dtype, shape, std::move(pieces)), .exports = {}, .owner = std::move(owner)};
  }

  DType dtype;
  Shape shape;
  Shape strides;
  std::vector<Part> parts;
};

void make_arrangement(Arrangement* self, const std::string& dtype, Shape shape, Shape strides,
                      std::vector<Arrangement::Part> parts) {
  new (self) Arrangement{dtype_named(dtype), std::move(shape), std::move(strides), std::move(parts)};
}

}  // namespace

DType dtype_named(const std::string& name) {
  if (const auto dtype = parse_dtype(name)) return *dtype;
  throw Error(ErrorCode::unsupported, "the dtype " + name + " is not supported");
}

void bind_tensors(nb::module_& module) {
  module.def("dtype_width", [](const std::string& name) { return size_of(dtype_named(name)); });
  nb::class_<Borrowed>(module, "Borrowed")
      .def("__init__", &borrow_array, nb::arg(), nb::arg().none(), nb::arg())
      .def("dtype", [](const Borrowed& self) { return std::string(to_string(self.dtype)); })
      .def("shape", &Borrowed::shape);
  nb::class_<Arrangement>(module, "Arrangement").def("__init__", &make_arrangement).def("at", &Arrangement::at);
  nb::class_<TensorHandle>(module, "Tensor")
      .def_static("pieces", &from_pieces)
      .def_static("flat_range", &from_flat_range, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("stored_as", [](const TensorHandle& self,
                           const std::string& dtype) { return self.with(self.tensor.stored_as(dtype_named(dtype))); })
      .def("frozen", [](const TensorHandle& self) { return self.with(self.tensor.frozen()); })
      .def("annotated", [](const TensorHandle& self, const std::string& key, const std::string& value) {
        return self.with(self.tensor.annotated(key, value));
      });
}

}  // namespace meshckpt::python
