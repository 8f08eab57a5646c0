#include <stdexcept>

#include "engine/adapters/models.hpp"

namespace meshckpt::test {
namespace {

/// Reads the same slice of each of `keys`, and adds them up.
CallbackOf sum_of(const std::vector<std::string>& keys) {
  CallbackOf callback;
  callback.inputs = [keys](const std::string&, const Slice& slice) {
    EXPECT_FALSE(slice.box.empty());
    std::vector<RestoreInput> inputs(keys.size());
    for (std::size_t i = 0; i < keys.size(); ++i) inputs[i] = {keys[i], slice};
    return inputs;
  };
  callback.make = [](const std::vector<Array>& values, const Slice& slice) {
    Array sum(DType::int32, slice.box.shape);
    for (const Array& value : values) {
      for (std::int64_t i = 0; i < slice.box.size(); ++i) sum.as<std::int32_t>()[i] += value.as<std::int32_t>()[i];
    }
    return sum;
  };
  return callback;
}

CallbackOf renaming_to(const std::string& name) {
  CallbackOf callback;
  callback.name = name;
  return callback;
}

TEST(Callbacks, DefaultsPassTheOneSliceThrough) {
  const ReshardCallback callback;
  const Slice slice = Slice::parse("2 4 0,1:-");
  EXPECT_EQ(callback.object_name(), std::nullopt);
  EXPECT_EQ(callback.update_restore_inputs("w", slice), (std::vector<RestoreInput>{{"w", slice}}));
  Array value(DType::int32, {1, 4});
  value.as<std::int32_t>()[3] = 9;
  EXPECT_EQ(callback.reshard({value}, slice).as<std::int32_t>()[3], 9);
  for (const std::size_t count : {0, 2}) {
    EXPECT_TRUE(fails(ErrorCode::invalid_argument,
                      [&] {
                        static_cast<void>(callback.reshard({count, value}, slice));
                      },
                      {"exactly one"}));
  }
  EXPECT_TRUE(fails(ErrorCode::mismatch, [&] { static_cast<void>(value.as<float>()); }, {"int32", "float32"}));
  EXPECT_EQ(adapter_for({"old"}, renaming_to("new"))->maybe_reshard("old").first, "new");
  EXPECT_EQ(adapter_for({"old"}, renaming_to("new"))->maybe_reshard("other").first, "other");
}

/// With 2 rows, some ranks hold nothing and must not be called.
TEST(Callbacks, SeveralTensorsMakeOneAndSeveralEntriesReadOne) {
  const auto path = save_model({{"a", {{2}, {1, 2}}}, {"b", {{2}, {10, 20}}}});
  const Grid sum{{2}, {11, 22}};
  EXPECT_TRUE(restores_as(path, {.adapters = {adapter_for({"x", "y"}, sum_of({"a", "b"}))}}, {{"x", sum}, {"y", sum}}));
}

TEST(Callbacks, StateNamesAreAskedFirstAndThenUnclaimedStoredNames) {
  const Grid grid = Grid::counting({1});
  const auto path = save_model({{"same", grid}, {"input", grid}, {"old", grid}});
  std::vector<std::string> asked;
  const auto adapter = std::make_shared<AdapterOf>([&](const std::string& name) -> AdapterOf::Callback {
    asked.push_back(name);
    if (name == "made") return std::make_shared<CallbackOf>(sum_of({"input"}));
    return name == "old" ? std::make_shared<CallbackOf>(renaming_to("new")) : nullptr;
  });
  EXPECT_TRUE(restores_as(path, {.adapters = {adapter}}, {{"same", grid}, {"made", grid}, {"new", grid}}));
  EXPECT_EQ(asked, (std::vector<std::string>{"made", "new", "same", "old"}));
}

TEST(Callbacks, StoredPartsMayAllNameTheOneEntryThatReadsThem) {
  const auto path = save_model({{"a", {{1}, {1}}}, {"b", {{1}, {10}}}});
  CallbackOf both = sum_of({"a", "b"});
  both.name = "x";
  EXPECT_TRUE(restores_as(path, {.adapters = {adapter_for({"a", "b"}, both)}}, {{"x", {{1}, {11}}}}));
  EXPECT_TRUE(is_refused(
      path, {.validation = Validation::contains_state, .adapters = {adapter_for({"a", "b"}, renaming_to("x"))}},
      {{"x", {{1}, {1}}}}, ErrorCode::invalid_argument, {"two rules", "x"}));
}

TEST(Callbacks, AnEmptySliceStringMeansTheWholeTensor) {
  CallbackOf last;
  last.inputs = [](const std::string&, const Slice&) { return std::vector<RestoreInput>{{"all", Slice::parse("")}}; };
  last.make = [](const std::vector<Array>& values, const Slice&) {
    Array result(DType::int32, {});
    result.as<std::int32_t>()[0] = values.at(0).as<std::int32_t>().back();
    return result;
  };
  EXPECT_TRUE(restores_as(save_model({{"all", Grid::counting({2, 3})}}), {.adapters = {adapter_for({"last"}, last)}},
                          {{"last", {{}, {6}}}}));
}

/// Builds itself from the checkpoint: it renames the only tensor there to "w".
class OnlyTensorAdapter final : public CheckpointAdapter {
 public:
  [[nodiscard]] bool is_applicable(const Reader& checkpoint) const override {
    return checkpoint.tensors().at(0).name != "w";
  }
  [[nodiscard]] Adapter create_from_checkpoint(const Reader& checkpoint) const override {
    return adapter_for({checkpoint.tensors().at(0).name}, renaming_to("w"));
  }
  [[nodiscard]] AdapterOf::Callback get_reshard_callback(const std::string& /*name*/) const override {
    throw std::logic_error("not created from a checkpoint");
  }
};

TEST(Callbacks, AnAdapterIsCreatedFromTheCheckpointOrStandsAside) {
  const Grid grid = Grid::counting({5});
  const RestoreOptions options{.adapters = {std::make_shared<OnlyTensorAdapter>()}};
  EXPECT_TRUE(restores_as(save_model({{"anything", grid}}), options, {{"w", grid}}));
  EXPECT_TRUE(restores_as(save_model({{"w", grid}}), options, {{"w", grid}}));
}

TEST(Callbacks, SlotsFollowACustomCallbackAtTheEndOfAChain) {
  const auto path = save_model(
      {{"a", {{1, 2}, {1, 2}}}, {"b", {{2, 1}, {10, 20}}}, {"a/m", {{1, 2}, {3, 4}}}, {"b/m", {{2, 1}, {30, 40}}}});
  const Adapter custom = adapter_for({"x"}, sum_of({"a", "b"}));
  const Adapter rule = adapters::with_slots(adapters::chain({adapters::transpose("a"), custom}), "*", {"*/m"});
  const Model expected{{"x", {{2, 1}, {11, 22}}}, {"x/m", {{2, 1}, {33, 44}}}};
  EXPECT_TRUE(restores_as(path, {.adapters = {rule}}, expected));

  const Reader reader(path);
  const auto callback = rule->create_from_checkpoint(reader)->get_reshard_callback("x/m");
  EXPECT_EQ(read_by_contract(reader, *callback, "x/m", Slice::parse("2 1 -:-")), (Numbers{33, 44}));
  EXPECT_TRUE(is_refused(path, {.adapters = {adapters::chain({custom, adapters::transpose("x")})}}, expected,
                         ErrorCode::invalid_argument, {"can only be the last"}));
}

class CallbackOnLastRank : public ::testing::Test {
 protected:
  /// Only the last rank gets `faulty`.
  static RestoreOptions with(const CallbackOf& faulty) {
    return {.adapters = {adapter_for({"w"}, rank() == ranks() - 1 ? faulty : CallbackOf())}};
  }

  ::testing::AssertionResult fails_to_reshard(const CallbackOf& faulty, ErrorCode code, Phrases phrases) {
    return fails_everywhere(
        code, [&] { restore(path_, LocalModel(model_).state(), with(faulty)); }, phrases);
  }

  Model model_{{"w", Grid::counting({12, 2})}, {"other", Grid::counting({12})}};
  std::filesystem::path path_ = save_model(model_);
  CallbackOf faulty_;
};

TEST_F(CallbackOnLastRank, ThatThrowsIsTheSameErrorOnAll) {
  faulty_.make = [](const std::vector<Array>&, const Slice&) -> Array { throw std::runtime_error("no good"); };
  EXPECT_TRUE(fails_to_reshard(faulty_, ErrorCode::callback, {"w: ", "no good"}));
  faulty_.inputs = [](const std::string&, const Slice&) -> std::vector<RestoreInput> {
    throw std::runtime_error("early");
  };
  EXPECT_TRUE(is_refused(path_, with(faulty_), model_, ErrorCode::callback, {"w: ", "early"}));
  EXPECT_TRUE(restores_as(path_, with({}), model_));
}

TEST_F(CallbackOnLastRank, ThatReturnsTheWrongShapeOrDtypeIsTheSameErrorOnAll) {
  faulty_.make = [](const std::vector<Array>&, const Slice&) { return Array(DType::int32, {7}); };
  EXPECT_TRUE(fails_to_reshard(faulty_, ErrorCode::mismatch, {"w: ", "returned int32[7]"}));
  faulty_.make = [](const std::vector<Array>&, const Slice& slice) { return Array(DType::float32, slice.box.shape); };
  EXPECT_TRUE(fails_to_reshard(faulty_, ErrorCode::mismatch, {"w: ", "returned float32"}));
}

TEST_F(CallbackOnLastRank, ThatAsksForWhatIsNotStoredChangesNothing) {
  const std::vector<std::tuple<RestoreInput, ErrorCode, std::string>> cases{
      {{"gone", {}}, ErrorCode::mismatch, "needs gone"},
      {{"w", Slice::parse("13 2 -:-")}, ErrorCode::mismatch, "[13,2]"},
      {{"w", {{12, 2}, {{11, 0}, {2, 2}}}}, ErrorCode::invalid_argument, "w: "}};
  for (const auto& [input, code, phrase] : cases) {
    faulty_.inputs = [asked = input](const std::string&, const Slice&) { return std::vector{asked}; };
    EXPECT_TRUE(is_refused(path_, with(faulty_), model_, code, {phrase}));
  }
}

TEST(Callbacks, AdaptersThatMatchNothingOrClashAreRefused) {
  const Model model{{"w", Grid::counting({4})}};
  const auto path = save_model(model);
  const Adapter plain = adapter_for({"w"}, {});
  EXPECT_TRUE(
      is_refused(path, {.adapters = {adapter_for({"typo"}, {})}}, model, ErrorCode::mismatch, {"matches nothing"}));
  EXPECT_TRUE(is_refused(path, {.adapters = {plain, plain}}, model, ErrorCode::invalid_argument, {"two rules"}));
  EXPECT_TRUE(is_refused(path, {.adapters = {plain, adapters::resize("w")}}, model, ErrorCode::invalid_argument,
                         {"two rules"}));
  const auto throwing = std::make_shared<AdapterOf>([](const std::string&) -> AdapterOf::Callback {
    if (rank() == ranks() - 1) throw std::runtime_error("cannot say");
    return nullptr;
  });
  EXPECT_TRUE(is_refused(path, {.adapters = {throwing}}, model, ErrorCode::callback, {"cannot say"}));
}

TEST(Callbacks, AdaptedReadsAreVerified) {
  const Model model{{"w", Grid::counting({8, 8}, 0x41424300)}};
  const auto path = save_model(model);
  on_rank_zero(
      [&] { flip_bit(path / "state.h5", static_cast<std::int64_t>(read_file(path / "state.h5").find("\5CBA"))); });
  for (const Adapter& adapter : {adapter_for({"w"}, {}), adapters::transpose("w")}) {
    EXPECT_TRUE(fails_everywhere(ErrorCode::corrupt,
                                 [&] { restore(path, LocalModel(model).state(), {.adapters = {adapter}}); }, {"w"}));
  }
}

}  // namespace
}  // namespace meshckpt::test
