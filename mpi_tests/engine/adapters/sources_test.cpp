#include "engine/adapters/models.hpp"

namespace meshckpt::test {
namespace {

TEST(AdaptedSources, ACheckpointerRestoresThroughAdapters) {
  const Grid grid = Grid::counting({5, 3});
  LocalModel before({{"old", grid}});
  Checkpointer checkpointer(line_mesh(), {.dir = scratch() / "run"});
  checkpointer.save(7, before.state(), {.force = true});

  LocalModel after({{"new", grid.transposed({1, 0})}, {"extra", {{2}, Numbers(2, poison_number)}}});
  const RestoreOptions options{
      .may_be_missing = {"extra"},
      .adapters = {adapters::chain({adapters::rename("old", "new"), adapters::transpose("new")})}};
  EXPECT_EQ(checkpointer.restore(after.poison().state(), options), 7);
  EXPECT_TRUE(after.is_right());
  EXPECT_EQ(checkpointer.last_restore_report().value().adapted, std::vector<std::string>{"new"});
  checkpointer.close();
}

TEST(AdaptedSources, SafetensorsAdaptLikeCheckpoints) {
  const Grid grid = Grid::counting({3, 4});
  on_rank_zero([&] {
    const std::string header = R"({"qk":{"dtype":"I32","shape":[3,4],"data_offsets":[0,48]}})";
    const std::string length = static_cast<char>(header.size()) + std::string(7, '\0');
    write_file(scratch() / "model.safetensors",
               length + header + std::string(reinterpret_cast<const char*>(grid.numbers.data()), 48));
  });
  const Adapter steps = adapters::chain({adapters::split("qk", {"q", "k"}, 1), adapters::transpose("k")});
  EXPECT_TRUE(restores_as(scratch() / "model.safetensors", {.adapters = {steps}},
                          {{"q", grid.cut(1, 0, 2)}, {"k", grid.cut(1, 2, 2).transposed({1, 0})}}));
}

TEST(AdaptedSources, ATensorStoredAsBfloat16AdaptsInItsOwnDtype) {
  std::vector<float> numbers{1, 2, 3, 4};
  const Tensor tensor = Tensor::sharded(numbers, {2, 2}, Layout());
  const auto path = save_state(State(line_mesh()).add("w", tensor.stored_as(DType::bfloat16)));
  State state(line_mesh());
  state.add("w", tensor);
  restore(path, state, {.adapters = {adapters::transpose("w")}});
  EXPECT_EQ(numbers, (std::vector<float>{1, 3, 2, 4}));

  CallbackOf halve;
  halve.make = [](std::vector<Array> values, const Slice&) {
    for (float& number : values.at(0).as<float>()) number /= 2;
    return values.at(0);
  };
  restore(path, state, {.adapters = {adapter_for({"w"}, halve)}});
  EXPECT_EQ(numbers, (std::vector<float>{0.5, 1, 1.5, 2}));
}

TEST(AdaptedSources, ACallbackCannotReadAJoinOfTwoDtypes) {
  std::vector<float> floats{1};
  LocalModel stored({{"a", Grid::counting({1})}});
  const auto path = save_state(stored.state().add("b", Tensor::sharded(floats, {1}, Layout())));
  const Adapter steps = adapters::chain({adapters::concatenate({"a", "b"}, "w", 0), adapter_for({"w"}, {})});
  EXPECT_TRUE(
      is_refused(path, {.adapters = {steps}}, {{"w", Grid::counting({2})}}, ErrorCode::mismatch, {"int32", "float32"}));
}

}  // namespace
}  // namespace meshckpt::test
