#include <cstdint>
#include <span>

#include "bindings.hpp"

namespace meshckpt::python {
namespace {

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// `int` and `str` refuse to convert between each other past 4300 digits, and `Decimal` does not.
nb::object as_decimal(nb::handle number) {
  return nb::module_::import_("decimal").attr("Decimal")(number);
}

Value integer_value(nb::handle number) {
  int overflow = 0;
  const long long small = PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
  return overflow == 0 ? Value(small) : Value::integer(nb::str(as_decimal(number)).c_str());
}

nb::object integer_object(const Value& value) {
  const std::string digits = value.as_decimal();
  if (digits.size() < 19) return nb::int_(value.as_int64());
  return checked(PyNumber_Long(as_decimal(nb::str(digits.c_str())).ptr()));
}

// A file name that is not UTF-8 is a `str` with surrogates in Python, and its own bytes in C++.
Value string_value(nb::handle text) {
  const auto bytes = nb::borrow<nb::bytes>(checked(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape")));
  return {std::string(bytes.c_str(), bytes.size())};
}

nb::object string_object(const std::string& text) {
  return checked(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape"));
}

Value::Items item_values(nb::handle sequence) {
  Value::Items items;
  for (const nb::handle item : sequence) items.push_back(to_value(item));
  return items;
}

nb::list item_objects(const Value& value) {
  nb::list items;
  for (const Value& item : value.items()) items.append(from_value(item));
  return items;
}

Value map_value(const nb::dict& map) {
  Value::Entries entries;
  for (const auto [key, item] : map) entries.emplace_back(to_value(key), to_value(item));
  return Value::map(std::move(entries));
}

nb::dict map_object(const Value& value) {
  nb::dict map;
  for (const auto& [key, item] : value.entries()) map[from_value(key)] = from_value(item);
  return map;
}

}  // namespace

Bytes to_bytes(const nb::bytes& bytes) {
  const auto* begin = static_cast<const std::byte*>(bytes.data());
  return {begin, begin + bytes.size()};
}

nb::bytes from_bytes(const Bytes& bytes) {
  return nb::bytes(bytes.data(), bytes.size());
}

Value to_value(nb::handle object) {
  PyObject* it = object.ptr();
  if (object.is_none()) return {};
  if (PyBool_Check(it)) return {it == Py_True};
  if (PyLong_Check(it)) return integer_value(object);
  if (PyFloat_Check(it)) return {PyFloat_AsDouble(it)};
  if (PyUnicode_Check(it)) return string_value(object);
  if (PyBytes_Check(it)) return {to_bytes(nb::borrow<nb::bytes>(object))};
  if (PyList_Check(it)) return Value::list(item_values(object));
  if (PyTuple_Check(it)) return Value::tuple(item_values(object));
  if (PyDict_Check(it)) return map_value(nb::borrow<nb::dict>(object));
  throw Error(ErrorCode::invalid_argument, std::string("cannot store a ") + nb::inst_name(object).c_str());
}

nb::object from_value(const Value& value) {
  switch (value.kind()) {
    case Value::Kind::boolean:
      return nb::bool_(value.as_bool());
    case Value::Kind::integer:
      return integer_object(value);
    case Value::Kind::real:
      return nb::float_(value.as_double());
    case Value::Kind::string:
      return string_object(value.as_string());
    case Value::Kind::bytes:
      return from_bytes(value.as_bytes());
    case Value::Kind::list:
      return item_objects(value);
    case Value::Kind::tuple:
      return checked(PyList_AsTuple(item_objects(value).ptr()));
    case Value::Kind::map:
      return map_object(value);
    case Value::Kind::none:
      break;
  }
  return nb::none();
}

void bind_values(nb::module_& module) {
  module.def(
      "encode_value", [](nb::handle object) { return from_bytes(to_value(object).encode()); }, nb::arg().none());
  module.def("decode_value", [](const nb::bytes& bytes) {
    return from_value(Value::decode({static_cast<const std::byte*>(bytes.data()), bytes.size()}));
  });
}

}  // namespace meshckpt::python
