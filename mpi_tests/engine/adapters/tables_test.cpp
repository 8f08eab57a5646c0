#include "engine/adapters/models.hpp"

namespace meshckpt::test {
namespace {

const TableStacking eight_shards{8, 7, 8, {{"one", 20, 4, 0, 0}, {"two", 32, 4, 3, 1}}};

Model plain_tables() {
  return {{"one", Grid::of({20, 4}, [](const Shape& index) { return static_cast<int>(index[0]); })},
          {"two", Grid::of({32, 4}, [](const Shape& index) { return static_cast<int>(50 + index[0]); })}};
}

Model stack_model(const TableStacking& stacking) {
  return {{"stack", stacked_tables(stacking, plain_tables())}};
}

TEST(StackedTables, PlainTablesStackToTheKnownValues) {
  const auto path = save_model(plain_tables());
  const Adapter adapter = adapters::restack_tables({{"stack", eight_shards}});
  const Slice slice = Slice::parse("56 8 14,14:0,8");
  Grid part{slice.box.shape, Numbers(slice.box.size(), poison_number)};
  State state(line_mesh());
  state.add("stack", Tensor::pieces(DType::int32, slice.full_shape, {{slice.box, part.numbers}}));
  restore(path, state, {.adapters = {adapter}});

  EXPECT_EQ(part.layer(1, 0).numbers, (Numbers{2, 10, 18, 51, 59, 67, 75, 3, 11, 19, 52, 60, 68, 76}));
  EXPECT_EQ(part.cut(1, 4, 4).numbers, Numbers(56, 0));
  const Reader reader(path);
  const auto callback = adapter->create_from_checkpoint(reader)->get_reshard_callback("stack");
  EXPECT_EQ(read_by_contract(reader, *callback, "stack", slice), part.numbers);
}

TEST(StackedTables, AStackComesApartByItsStoredStacking) {
  const auto path = save_model(stack_model(eight_shards));
  EXPECT_EQ(TableStacking::of(Reader(path).tensor("stack")), eight_shards);
  EXPECT_TRUE(restores_as(path, {.adapters = {adapters::restack_tables()}}, plain_tables()));
}

TEST(StackedTables, RestackingDropsStoredPadding) {
  Model stored = stack_model(eight_shards);
  const Grid ones = stacked_tables(eight_shards, {{"one", Grid::counting({20, 4})}, {"two", Grid::counting({32, 4})}});
  for (std::size_t i = 0; i < ones.numbers.size(); ++i) {
    if (ones.numbers[i] == 0) stored["stack"].numbers[i] = 999;
  }
  const auto path = save_model(stored);
  for (const std::int64_t shards : {1, 3, 6, 8, 16, 40}) {
    TableStacking wanted = TableStacking::pack(shards, {{"two", 32, 4, 0, 2}, {"one", 20, 4, 0, 5}});
    wanted.columns = 6;
    EXPECT_TRUE(restores_as(path, {.adapters = {adapters::restack_tables({{"stack", wanted}})}}, stack_model(wanted)));
  }
}

TEST(StackedTables, ATableGrowsBetweenTwoStackings) {
  const TableStacking grown = TableStacking::pack(3, {{"one", 25, 4}, {"two", 32, 4}});
  Model tables = plain_tables();
  tables["one"] = tables["one"].resized({25, 4});
  const Model expected{{"stack", stacked_tables(grown, tables)}};
  const auto path = save_model(stack_model(eight_shards));
  const Adapter build = adapters::restack_tables({{"stack", grown}});

  EXPECT_TRUE(is_refused(path, {.adapters = {build}}, expected, ErrorCode::mismatch, {"one", "[20,4]", "[25,4]"}));
  const Adapter steps = adapters::chain({adapters::restack_tables(), adapters::resize("one", 0, 25), build});
  EXPECT_TRUE(restores_as(path, {.adapters = {steps}}, expected));
}

TEST(StackedTables, AnotherStackingOfTheSameShapeIsNotRestoredSilently) {
  TableStacking rotated = eight_shards;
  rotated.tables[0].rotation = 3;
  const auto path = save_model(stack_model(eight_shards));
  EXPECT_TRUE(restores_as(path, {}, stack_model(eight_shards)));
  EXPECT_TRUE(is_refused(path, {}, stack_model(rotated), ErrorCode::mismatch, {"stack", "restack_tables"}));
}

TEST(StackedTables, OneRuleRestacksTheSlotsToo) {
  const TableStacking wanted = TableStacking::pack(3, eight_shards.tables);
  const Model moments{{"one", Grid::counting({20, 4}, 1000)}, {"two", Grid::counting({32, 4}, 2000)}};
  Model stored = stack_model(eight_shards);
  stored["stack/m"] = stacked_tables(eight_shards, moments);
  Model expected = stack_model(wanted);
  expected["stack/m"] = stacked_tables(wanted, moments);
  const Adapter rule = adapters::with_slots(adapters::restack_tables({{"stack", wanted}}), "*", {"*/m"});
  EXPECT_TRUE(restores_as(save_model(stored), {.adapters = {rule}}, expected));
}

TEST(StackedTables, ResizingAStackDoesNotPassForRestackingIt) {
  const auto path = save_model(stack_model(eight_shards));
  const Model wanted = stack_model(TableStacking::pack(3, eight_shards.tables));
  const Adapter to_size = adapters::chain({adapters::resize("stack", 0, 54), adapters::resize("stack", 1, 4)});
  for (const Adapter& rule : {adapters::resize("stack"), to_size}) {
    EXPECT_TRUE(is_refused(path, {.adapters = {rule}}, wanted, ErrorCode::mismatch, {"restack_tables"}));
  }
  EXPECT_TRUE(restores_as(path, {.adapters = {adapters::resize("stack")}}, stack_model(eight_shards)));
}

TEST(StackedTables, ASlotMustBeStackedAsItsVariableIs) {
  TableStacking rotated = eight_shards;
  rotated.tables[0].rotation = 3;
  Model alike = stack_model(eight_shards);
  Model unlike = alike;
  alike["stack/m"] = alike["stack"];
  unlike["stack/m"] = stack_model(rotated)["stack"];
  const RestoreOptions options = {
      .adapters = {adapters::with_slots(adapters::restack_tables({{"stack", eight_shards}}), "*", {"*/m"})}};
  EXPECT_TRUE(is_refused(save_model(unlike), options, alike, ErrorCode::mismatch, {"stack/m", "another way"}));
  EXPECT_TRUE(is_refused(save_model(alike), options, unlike, ErrorCode::mismatch, {"stack/m", "another way"}));
}

TEST(StackedTables, EachBlockIsReadOnceAcrossTheJob) {
  const Model tables{{"one", Grid::counting({3001, 8})}, {"two", Grid::counting({1500, 8}, 100000)}};
  const TableStacking before = TableStacking::pack(4, {{"one", 3001, 8}, {"two", 1500, 8, 0, 1}});
  const TableStacking after = TableStacking::pack(6, before.tables);
  const auto path = save_model({{"stack", stacked_tables(before, tables)}});
  LocalModel local({{"stack", stacked_tables(after, tables)}});
  const auto report =
      restore(path, local.poison().state(), {.adapters = {adapters::restack_tables({{"stack", after}})}});
  EXPECT_TRUE(local.is_right());
  EXPECT_EQ(sum_over_ranks(report.storage_bytes), Reader(path).tensor("stack").bytes());
}

TEST(StackedTables, UnsoundStackingsAreRefused) {
  const auto refused = [](const TableStacking& stacking, std::string_view phrase) {
    return fails(ErrorCode::invalid_argument, [&] { static_cast<void>(stacking.shape()); }, {phrase});
  };
  EXPECT_TRUE(refused({0, 7, 8}, "at least 1 shard"));
  EXPECT_TRUE(refused({8, 7, 8, {{"a", 20, 4, 0}, {"b", 8, 4, 2}}}, "overlap"));
  EXPECT_TRUE(refused({8, 7, 8, {{"a", 20, 4, 0}, {"a", 8, 4, 3}}}, "twice"));
  EXPECT_TRUE(refused({8, 7, 8, {{"a", 20, 4, 5}}}, "from row 5"));
  EXPECT_TRUE(refused({8, 7, 8, {{"a", 20, 9}}}, "[3,9]"));
  EXPECT_TRUE(refused({8, 7, 8, {{"a", 20, 4, 0, -1}}}, "negative"));
  EXPECT_TRUE(refused({INT64_MAX, 2, 1}, ""));
}

TEST(StackedTables, ADamagedStoredStackingIsCorrupt) {
  for (const char* text : {"{", "[]", R"({"shards":8,"rows_per_shard":6,"columns":8,"tables":[]})",
                           R"({"shards":8.0,"rows_per_shard":7,"columns":8,"tables":[]})",
                           R"({"shards":8,"rows_per_shard":7,"columns":8,"tables":null})",
                           R"({"shards":8,"rows_per_shard":7,"columns":8,"tables":[{"name":"a"}]})"}) {
    const TensorInfo info{.name = "stack", .shape = {56, 8}, .annotations = {{"meshckpt.table_stacking", text}}};
    EXPECT_TRUE(fails(ErrorCode::corrupt, [&] { static_cast<void>(TableStacking::of(info)); }, {"stack"})) << text;
  }
}

}  // namespace
}  // namespace meshckpt::test
