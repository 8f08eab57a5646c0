#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/chrono.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <string>

#include "meshckpt/meshckpt.hpp"

/// `meshckpt._core`: a thin, private layer over the C++ library. The package's own API is written in Python.
namespace meshckpt::python {

namespace nb = nanobind;

void bind_process(nb::module_& module);
void bind_groups(nb::module_& module);
void bind_mesh(nb::module_& module);
void bind_values(nb::module_& module);
void bind_tensors(nb::module_& module);
void bind_state(nb::module_& module);
void bind_reader(nb::module_& module);
void bind_verify(nb::module_& module);
void bind_adapters(nb::module_& module);
void bind_engine(nb::module_& module);
void bind_checkpointer(nb::module_& module);
void bind_formats(nb::module_& module);

/// Throws `ErrorCode::unsupported` for a name that is not one of ours.
[[nodiscard]] DType dtype_named(const std::string& name);

/// Between a `Value` and None, bool, int, float, str, bytes, list, tuple and dict.
[[nodiscard]] Value to_value(nb::handle object);
[[nodiscard]] nb::object from_value(const Value& value);

[[nodiscard]] Bytes to_bytes(const nb::bytes& bytes);
[[nodiscard]] nb::bytes from_bytes(const Bytes& bytes);

}  // namespace meshckpt::python
