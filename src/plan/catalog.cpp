#include "plan/catalog.hpp"

#include "base/errors.hpp"
#include "base/merge_sorted.hpp"
#include "geometry/shape.hpp"

namespace meshckpt::internal {
namespace {

std::string describe(const CatalogTensor& tensor) {
  std::string text = fmt::format("{}{}", to_string(tensor.dtype), format_shape(tensor.shape));
  if (tensor.stored_dtype != tensor.dtype) text += fmt::format(", stored as {}", to_string(tensor.stored_dtype));
  if (tensor.frozen) text += ", frozen";
  for (const auto& [key, value] : tensor.annotations) text += fmt::format(", {}={}", key, value);
  return text;
}

void join_holders(CatalogTensor& lower, const CatalogTensor& higher) {
  const auto agreed = [](const CatalogTensor& t) {
    return std::tie(t.dtype, t.stored_dtype, t.shape, t.frozen, t.annotations);
  };
  if (agreed(lower) != agreed(higher)) {
    fail_on(lower.name, ErrorCode::invalid_argument, "the ranks disagree: rank {} has {}, but rank {} has {}",
            lower.holders.lowest(), describe(lower), higher.holders.lowest(), describe(higher));
  }
  lower.holders.append(higher.holders);
  lower.on_device = lower.on_device && higher.on_device;
}

}  // namespace

std::int64_t CatalogTensor::stored_bytes() const {
  return element_count(shape) * static_cast<std::int64_t>(size_of(stored_dtype));
}

void merge_catalogs(Catalog& lower, Catalog higher) {
  merge_sorted(
      lower, std::move(higher), [](const CatalogTensor& tensor) -> const std::string& { return tensor.name; },
      join_holders);
}

}  // namespace meshckpt::internal
