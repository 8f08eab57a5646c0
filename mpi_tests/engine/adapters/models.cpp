#include "engine/adapters/models.hpp"

#include <algorithm>

namespace meshckpt::test {

const Mesh& line_mesh() {
  static const Mesh mesh(MPI_COMM_WORLD, {{"x", -1}});
  return mesh;
}

LocalModel::LocalModel(const Model& model) {
  for (const auto& [name, grid] : model) {
    add(name, grid, {line_mesh().local_box(grid.shape, grid.shape.empty() ? Layout() : Layout::parse("x"))});
  }
}

void LocalModel::add(const std::string& name, const Grid& grid, const std::vector<Box>& boxes) {
  std::vector<Piece> pieces;
  for (const Box& box : boxes) {
    const Numbers numbers = grid.cut(box).numbers;
    pieces.push_back({box, parts_.emplace_back(Part{name + to_string(box), numbers, numbers}).actual});
  }
  const Tensor tensor = Tensor::pieces(DType::int32, grid.shape, pieces);
  state_.add(name, grid.stacking ? grid.stacking->annotate(tensor) : tensor);
}

LocalModel& LocalModel::poison() {
  for (Part& part : parts_) std::ranges::fill(part.actual, poison_number);
  return *this;
}

::testing::AssertionResult LocalModel::is_right() const {
  for (const Part& part : parts_) {
    if (part.actual == part.expected) continue;
    return ::testing::AssertionFailure() << part.label << " is " << ::testing::PrintToString(part.actual) << ", not "
                                         << ::testing::PrintToString(part.expected);
  }
  return ::testing::AssertionSuccess();
}

bool LocalModel::is_poisoned() const {
  return std::ranges::all_of(
      parts_, [](const Part& part) { return part.actual == Numbers(part.actual.size(), poison_number); });
}

std::filesystem::path save_state(const State& state) {
  static int saves = 0;
  std::filesystem::path path = scratch() / std::to_string(saves++);
  save(path, state, {.writer = Writer::direct, .storage = {.block_bytes = 256, .transfer_bytes = 16384}});
  return path;
}

std::filesystem::path save_model(const Model& model) {
  return save_state(LocalModel(model).state());
}

::testing::AssertionResult restores_as(const std::filesystem::path& path, const RestoreOptions& options,
                                       const Model& expected) {
  LocalModel local(expected);
  restore(path, local.poison().state(), options);
  return local.is_right();
}

::testing::AssertionResult is_refused(const std::filesystem::path& path, const RestoreOptions& options,
                                      const Model& wanted, ErrorCode code, Phrases phrases) {
  LocalModel local(wanted);
  auto result = fails_everywhere(
      code, [&] { restore(path, local.poison().state(), options); }, phrases);
  if (result && !local.is_poisoned()) return ::testing::AssertionFailure() << "the state has changed";
  return result;
}

Numbers read_by_contract(const Reader& reader, const ReshardCallback& callback, const std::string& name,
                         const Slice& slice) {
  std::vector<Array> values;
  for (const RestoreInput& input : callback.update_restore_inputs(name, slice)) {
    EXPECT_EQ(input.slice.full_shape, reader.tensor(input.key).shape);
    reader.read(input.key, input.slice.box, values.emplace_back(DType::int32, input.slice.box.shape).bytes());
  }
  const Array result = callback.reshard(std::move(values), slice);
  EXPECT_EQ(result.shape(), slice.box.shape);
  return {result.as<std::int32_t>().begin(), result.as<std::int32_t>().end()};
}

Adapter adapter_for(const std::vector<std::string>& names, const CallbackOf& callback) {
  return std::make_shared<AdapterOf>([names, shared = std::make_shared<CallbackOf>(callback)](const std::string& name) {
    return std::ranges::count(names, name) > 0 ? shared : nullptr;
  });
}

}  // namespace meshckpt::test
