#include "meshckpt/dtype.hpp"

#include <array>

#include "base/errors.hpp"

namespace meshckpt {
namespace {

struct DTypeFacts {
  std::string_view name;
  std::size_t bytes;
  bool floating;
};

/// In the order of the enumeration.
constexpr auto dtype_table = std::to_array<DTypeFacts>({
    {"bool", 1, false},
    {"int8", 1, false},
    {"int16", 2, false},
    {"int32", 4, false},
    {"int64", 8, false},
    {"uint8", 1, false},
    {"uint16", 2, false},
    {"uint32", 4, false},
    {"uint64", 8, false},
    {"float16", 2, true},
    {"bfloat16", 2, true},
    {"float32", 4, true},
    {"float64", 8, true},
    {"float8_e4m3fn", 1, true},
    {"float8_e5m2", 1, true},
    {"float8_e4m3fnuz", 1, true},
    {"float8_e5m2fnuz", 1, true},
    {"float8_e8m0fnu", 1, true},
    {"complex64", 8, false},
    {"complex128", 16, false},
    {"float8_e4m3", 1, true},
    {"float8_e3m4", 1, true},
    {"float8_e4m3b11fnuz", 1, true},
    {"int4", 1, false},
    {"uint4", 1, false},
    {"float4_e2m1fn", 1, true},
    {"float4_e2m1fn_x2", 1, false},
});
static_assert(dtype_table.size() == static_cast<std::size_t>(DType::float4_e2m1fn_x2) + 1);

const DTypeFacts& facts_of(DType dtype) {
  const auto index = static_cast<std::size_t>(dtype);
  if (index >= dtype_table.size()) {
    internal::fail(ErrorCode::invalid_argument, "{} is not a dtype", static_cast<int>(dtype));
  }
  return dtype_table[index];
}

}  // namespace

std::size_t size_of(DType dtype) {
  return facts_of(dtype).bytes;
}

std::string_view to_string(DType dtype) {
  return facts_of(dtype).name;
}

std::optional<DType> parse_dtype(std::string_view name) {
  for (std::size_t index = 0; index < dtype_table.size(); ++index) {
    if (dtype_table[index].name == name) return static_cast<DType>(index);
  }
  return std::nullopt;
}

bool is_floating(DType dtype) {
  return facts_of(dtype).floating;
}

}  // namespace meshckpt
