#include "meshckpt/tensor.hpp"

#include <utility>

#include "state/tensor_spec.hpp"

namespace meshckpt {

using internal::TensorSpec;

const TensorSpec& TensorSpec::of(const Tensor& tensor) noexcept {
  static const TensorSpec moved_from;
  return tensor.spec_ ? *tensor.spec_ : moved_from;
}

Tensor TensorSpec::into_tensor() && {
  return Tensor(std::make_shared<const TensorSpec>(std::move(*this)));
}

Tensor::Tensor(std::shared_ptr<const TensorSpec> spec) : spec_(std::move(spec)) {}

Tensor Tensor::from_local(DType dtype, Buffer data, Shape local_shape, Shape shape, Layout layout, Shape strides) {
  return TensorSpec{dtype, std::move(shape),
                    TensorSpec::Sharded{data, std::move(layout), std::move(strides), std::move(local_shape)}}
      .into_tensor();
}

Tensor Tensor::sharded(DType dtype, Buffer data, Shape shape, Layout layout, Shape strides) {
  return TensorSpec{dtype, std::move(shape), TensorSpec::Sharded{data, std::move(layout), std::move(strides)}}
      .into_tensor();
}

Tensor Tensor::pieces(DType dtype, Shape shape, std::vector<Piece> pieces) {
  return TensorSpec{dtype, std::move(shape), std::move(pieces)}.into_tensor();
}

Tensor Tensor::flat_range(DType dtype, Buffer data, Shape shape, std::int64_t begin, std::int64_t end,
                          std::optional<Box> within) {
  return TensorSpec{dtype, std::move(shape), TensorSpec::FlatRange{data, begin, end, std::move(within)}}.into_tensor();
}

Tensor Tensor::stored_as(DType dtype) const {
  TensorSpec spec = TensorSpec::of(*this);
  spec.stored_dtype = dtype;
  return std::move(spec).into_tensor();
}

Tensor Tensor::frozen() const {
  TensorSpec spec = TensorSpec::of(*this);
  spec.frozen = true;
  return std::move(spec).into_tensor();
}

Tensor Tensor::annotated(std::string key, std::string value) const {
  TensorSpec spec = TensorSpec::of(*this);
  spec.annotations.insert_or_assign(std::move(key), std::move(value));
  return std::move(spec).into_tensor();
}

DType Tensor::dtype() const noexcept {
  return TensorSpec::of(*this).dtype;
}

const Shape& Tensor::shape() const noexcept {
  return TensorSpec::of(*this).shape;
}

}  // namespace meshckpt
