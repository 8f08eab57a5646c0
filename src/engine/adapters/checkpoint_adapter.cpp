#include "meshckpt/checkpoint_adapter.hpp"

#include "base/errors.hpp"
#include "geometry/shape.hpp"

namespace meshckpt {

Array::Array(DType dtype, Shape shape) : dtype_(dtype), shape_(std::move(shape)) {
  internal::check_shape(shape_, static_cast<std::int64_t>(size_of(dtype_)));
  bytes_.resize(internal::element_count(shape_) * size_of(dtype_));
}

void Array::require(DType dtype) const {
  if (dtype != dtype_) {
    internal::fail(ErrorCode::mismatch, "the array holds {}, not {}", to_string(dtype_), to_string(dtype));
  }
}

std::optional<std::string> ReshardCallback::object_name() const {
  return std::nullopt;
}

std::vector<RestoreInput> ReshardCallback::update_restore_inputs(const std::string& key, const Slice& slice) const {
  return {{key, slice}};
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the value is moved out
Array ReshardCallback::reshard(std::vector<Array> values, const Slice& /*slice*/) const {
  if (values.size() != 1) {
    internal::fail(ErrorCode::invalid_argument, "the default reshard needs exactly one value, and got {}: override it",
                   values.size());
  }
  return std::move(values.front());
}

bool CheckpointAdapter::is_applicable(const Reader& /*checkpoint*/) const {
  return true;
}

Adapter CheckpointAdapter::create_from_checkpoint(const Reader& /*checkpoint*/) const {
  return nullptr;
}

std::pair<std::string, std::shared_ptr<const ReshardCallback>> CheckpointAdapter::maybe_reshard(
    const std::string& name) const {
  auto callback = get_reshard_callback(name);
  std::string object_name = callback ? callback->object_name().value_or(name) : name;
  return {std::move(object_name), std::move(callback)};
}

}  // namespace meshckpt
