#include "engine/adapters/bound_rule.hpp"

#include <utility>

#include "base/errors.hpp"
#include "geometry/shape.hpp"
#include "storage/read/reader_access.hpp"

namespace meshckpt::internal {
namespace {

struct ChangedSource {
  Reader reader;
  Offers offers;
};

Box bounding_box(const Region& region) {
  Box box = region.box();
  for (std::size_t d = 0; d < box.shape.size(); ++d) box.shape[d] = (region.count[d] - 1) * region.step[d] + 1;
  return box;
}

/// Turns the inputs of `outer`, which are offers, into stored slices.
class TracingCallback final : public ReshardCallback {
 public:
  TracingCallback(std::shared_ptr<const ChangedSource> source, std::string key,
                  std::shared_ptr<const ReshardCallback> outer)
      : source_(std::move(source)), key_(std::move(key)), outer_(std::move(outer)) {}

  [[nodiscard]] std::optional<std::string> object_name() const override { return outer_->object_name(); }

  [[nodiscard]] std::vector<RestoreInput> update_restore_inputs(const std::string& /*key*/,
                                                                const Slice& slice) const override {
    Trace trace;
    for (const RestoreInput& input : outer_->update_restore_inputs(key_, slice)) {
      const auto [offer, box] = find_input(source_->offers, input);
      const View nowhere{.shape = box.shape, .strides = Shape(box.shape.size(), 0)};
      if (!box.empty()) trace.follow(*offer, Region::of(box), nowhere);
    }
    std::vector<RestoreInput> inputs;
    for (const Trace::Read& read : trace.reads) {
      const TensorInfo& stored = source_->reader.tensors()[read.tensor];
      inputs.push_back({stored.name, {stored.shape, bounding_box(read.region)}});
    }
    return inputs;
  }

  [[nodiscard]] Array reshard(std::vector<Array> values, const Slice& slice) const override {
    Trace trace;
    std::vector<Array> made;
    for (const RestoreInput& input : outer_->update_restore_inputs(key_, slice)) {
      const auto [offer, box] = find_input(source_->offers, input);
      Array& array = made.emplace_back(dtype_in_memory(*offer, source_->reader), box.shape);
      if (!box.empty()) trace.follow(*offer, Region::of(box), view_of(array));
    }
    if (values.size() != trace.reads.size()) {
      fail(ErrorCode::invalid_argument, "reshard got {} values for {} inputs", values.size(), trace.reads.size());
    }
    for (std::size_t i = 0; i < values.size(); ++i) copy_read(values[i], trace.reads[i]);
    return outer_->reshard(std::move(made), slice);
  }

 private:
  static void copy_read(Array& value, const Trace::Read& read) {
    const Box box = bounding_box(read.region);
    if (value.shape() != box.shape) {
      fail(ErrorCode::invalid_argument, "reshard got a value of {} for an input of {}", format_shape(value.shape()),
           format_shape(box.shape));
    }
    View from = view_of(value);
    from.shape = read.region.count;
    for (std::size_t d = 0; d < from.strides.size(); ++d) from.strides[d] *= read.region.step[d];
    copy_elements(from, read.target);
  }

  std::shared_ptr<const ChangedSource> source_;
  std::string key_;
  std::shared_ptr<const ReshardCallback> outer_;
};

class BoundRule final : public CheckpointAdapter {
 public:
  BoundRule(std::shared_ptr<const ChangedSource> source, Offers made, Adapter own)
      : source_(std::move(source)), made_(std::move(made)), own_(std::move(own)) {}

  [[nodiscard]] std::shared_ptr<const ReshardCallback> get_reshard_callback(const std::string& name) const override {
    auto outer = own_ ? own_->get_reshard_callback(name) : nullptr;
    const auto made = made_.find(name);
    if (!outer && made != made_.end() && made->second->is_tensor) outer = std::make_shared<ReshardCallback>();
    if (!outer) return nullptr;
    return std::make_shared<TracingCallback>(source_, name, std::move(outer));
  }

 private:
  std::shared_ptr<const ChangedSource> source_;
  Offers made_;
  Adapter own_;
};

}  // namespace

Adapter bind_rule(const Rule& rule, const Reader& checkpoint) {
  auto source =
      std::make_shared<ChangedSource>(ChangedSource{checkpoint, stored_offers(ReaderAccess::inventory_of(checkpoint))});
  Changes changes = rule.changes(source->offers);
  changes.apply_to(source->offers);
  return std::make_shared<BoundRule>(std::move(source), std::move(changes.made), prepare_own(rule.own(), checkpoint));
}

}  // namespace meshckpt::internal
