#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "base/errors.hpp"
#include "state/entries.hpp"
#include "state/value_node.hpp"

namespace meshckpt::internal {
namespace {

/// Calls `use` with a pointer to the variable's own type. `long long` comes as `int64_t`, so go through `memcpy`.
template <class Use>
auto with_pointer(const Variable& variable, Use use) {
  if (const auto* pointer = std::get_if<ValuePointer>(&variable)) return std::visit(use, *pointer);
  const auto& [dtype, memory] = std::get<NumberVariable>(variable);
  // `is_writable` keeps a restore from writing through it if it was const.
  void* const address = const_cast<void*>(memory.data());
  switch (dtype) {
    case DType::boolean:
      return use(static_cast<bool*>(address));
    case DType::int8:
      return use(static_cast<std::int8_t*>(address));
    case DType::int16:
      return use(static_cast<std::int16_t*>(address));
    case DType::int32:
      return use(static_cast<std::int32_t*>(address));
    case DType::int64:
      return use(static_cast<std::int64_t*>(address));
    case DType::uint8:
      return use(static_cast<std::uint8_t*>(address));
    case DType::uint16:
      return use(static_cast<std::uint16_t*>(address));
    case DType::uint32:
      return use(static_cast<std::uint32_t*>(address));
    case DType::uint64:
      return use(static_cast<std::uint64_t*>(address));
    case DType::float32:
      return use(static_cast<float*>(address));
    case DType::float64:
      return use(static_cast<double*>(address));
    default:
      fail(ErrorCode::internal, "{} is no type of a variable", to_string(dtype));
  }
}

template <class T>
std::pair<Value::Kind, std::string_view> kind_and_name() {
  if constexpr (std::same_as<T, std::string>) {
    return {Value::Kind::string, "string"};
  } else if constexpr (std::floating_point<T>) {
    return {Value::Kind::real, std::same_as<T, float> ? "float" : "double"};
  } else {
    return {std::same_as<T, bool> ? Value::Kind::boolean : Value::Kind::integer, to_string(dtype_of<T>())};
  }
}

/// Nothing unless `T` holds it exactly. For a value of the right kind.
template <class T>
std::optional<T> exactly(const Value& value) {
  if constexpr (std::same_as<T, Value>) {
    return value;
  } else if constexpr (std::same_as<T, std::string>) {
    return value.as_string();
  } else if constexpr (std::same_as<T, bool>) {
    return value.as_bool();
  } else if constexpr (std::floating_point<T>) {
    const double real = value.as_double();
    if (std::isfinite(real) && (std::abs(real) > std::numeric_limits<T>::max() || static_cast<T>(real) != real)) {
      return std::nullopt;
    }
    return static_cast<T>(real);
  } else {
    std::optional<T> fitted;
    const auto fit = [&](auto wide) {
      if (std::in_range<T>(wide)) fitted = static_cast<T>(wide);
    };
    FirstFailure().attempt([&] { std::signed_integral<T> ? fit(value.as_int64()) : fit(value.as_uint64()); });
    return fitted;
  }
}

}  // namespace

Value load_value(const Variable& variable) {
  return with_pointer(variable, []<class T>(const T* pointer) {
    if constexpr (std::is_arithmetic_v<T>) {
      T number{};
      std::memcpy(&number, pointer, sizeof number);
      return Value(number);
    } else {
      return Value(*pointer);
    }
  });
}

bool is_null(const Variable& variable) {
  return with_pointer(variable, [](const void* pointer) { return pointer == nullptr; });
}

bool is_writable(const Variable& variable) {
  if (const auto* number = std::get_if<NumberVariable>(&variable)) return number->memory.writable();
  return with_pointer(variable, []<class T>(T*) { return !std::is_const_v<T>; });
}

std::optional<std::string> value_misfit(const Variable& variable, const Value& value) {
  return with_pointer(variable, [&]<class T>(const T*) -> std::optional<std::string> {
    if constexpr (!std::same_as<T, Value>) {
      const auto [kind, name] = kind_and_name<T>();
      if (value.kind() != kind) return fmt::format("stored {}, state has {}", with_article(value.kind()), name);
      if (!exactly<T>(value)) return fmt::format("stored {}, which the state's {} cannot hold", to_string(value), name);
    }
    return std::nullopt;
  });
}

void store_value(const Variable& variable, const Value& value) {
  with_pointer(variable, [&]<class T>(T* pointer) {
    if constexpr (std::is_const_v<T>) {
      fail(ErrorCode::invalid_argument, "a const variable cannot be restored into");
    } else if constexpr (std::is_arithmetic_v<T>) {
      const T number = exactly<T>(value).value();
      std::memcpy(pointer, &number, sizeof number);
    } else {
      *pointer = exactly<T>(value).value();
    }
  });
}

}  // namespace meshckpt::internal
