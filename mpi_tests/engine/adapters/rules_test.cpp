#include "engine/adapters/models.hpp"

namespace meshckpt::test {
namespace {

using Names = std::vector<std::string>;

TEST(Rules, PaddingIsAnErrorUnlessAskedFor) {
  const auto path = save_model({{"v", Grid::counting({8}, 0)}});
  const Model padded{{"v", {{16}, {0, 1, 2, 3, 4, 5, 6, 7, 0, 0, 0, 0, 0, 0, 0, 0}}}};
  EXPECT_TRUE(is_refused(path, {}, padded, ErrorCode::mismatch, {"int32[8]", "int32[16]", "resize"}));
  EXPECT_TRUE(restores_as(path, {.adapters = {adapters::resize("v")}}, padded));
}

TEST(Rules, ResizePadsSomeDimensionsAndCropsOthers) {
  const Grid grid = Grid::counting({5, 6, 2});
  const auto path = save_model({{"w", grid}});
  EXPECT_TRUE(restores_as(path, {.adapters = {adapters::resize("w")}}, {{"w", grid.resized({7, 3, 4})}}));
  const Adapter keep = adapters::chain({adapters::resize("w", adapters::Padding::keep), adapters::rename("w", "v")});
  EXPECT_TRUE(restores_as(path, {.adapters = {keep}}, {{"v", grid.resized({7, 3, 4}, poison_number)}}));
  EXPECT_TRUE(is_refused(path, {.adapters = {adapters::resize("w")}}, {{"w", Grid::counting({60})}},
                         ErrorCode::mismatch, {"[5,6,2]", "[60]"}));
}

TEST(Rules, APreviewListsWhatARestoreCanAskFor) {
  const Reader source(
      save_model({{"a", Grid::counting({2, 3})}, {"b", Grid::counting({4, 3})}, {"c", Grid::counting({1})}}));
  const auto entries = adapters::preview(source, {adapters::concatenate({"a", "b"}, "joined", 0)});
  ASSERT_EQ(entries.size(), 2U);
  EXPECT_EQ(std::tie(entries[0].name, entries[0].stored_names), std::tuple("c", Names{"c"}));
  EXPECT_EQ(std::tie(entries[1].name, entries[1].shape, entries[1].stored_names),
            std::tuple("joined", Shape{6, 3}, Names{"a", "b"}));
  EXPECT_TRUE(fails(ErrorCode::mismatch, [&] { (void)adapters::preview(source, {adapters::drop("z")}); }));
}

TEST(Rules, PatternsCoverLayersAndExperts) {
  Model stored;
  Model by_layer;
  for (const std::string layer : {"l0", "l1"}) {
    std::vector<Grid> experts;
    for (int expert = 0; expert < 11; ++expert) {
      experts.push_back(Grid::counting({2, 3}, static_cast<int>(stored.size()) * 10));
      stored[layer + ".experts." + std::to_string(expert) + ".w"] = experts.back();
    }
    by_layer[layer + ".experts.w"] = stacked(experts, 0);
  }
  EXPECT_TRUE(
      restores_as(save_model(stored), {.adapters = {adapters::stack("l#.experts.#.*", "l#.experts.*")}}, by_layer));
  EXPECT_TRUE(
      restores_as(save_model(by_layer), {.adapters = {adapters::unstack("l#.experts.*", "l#.experts.#.*")}}, stored));
}

TEST(Rules, FusedWeightsSplitAndJoinByPattern) {
  const Grid weight = Grid::counting({4, 6});
  const Grid bias = Grid::counting({6}, 100);
  const Model fused{{"h.gate_up.weight", weight}, {"h.gate_up.bias", bias}};
  const Model apart{{"h.gate.weight", weight.cut(1, 0, 3)},
                    {"h.up.weight", weight.cut(1, 3, 3)},
                    {"h.gate.bias", bias.cut(0, 0, 3)},
                    {"h.up.bias", bias.cut(0, 3, 3)}};
  const Names parts{"*.gate.*", "*.up.*"};
  EXPECT_TRUE(restores_as(save_model(fused), {.adapters = {adapters::split("*.gate_up.*", parts, -1)}}, apart));
  EXPECT_TRUE(restores_as(save_model(apart), {.adapters = {adapters::concatenate(parts, "*.gate_up.*", -1)}}, fused));
}

TEST(Rules, NamesSwapTieAndDrop) {
  const Grid a = Grid::counting({4});
  const Grid b = Grid::counting({4}, 10);
  const auto path = save_model({{"a", a}, {"b", b}});
  EXPECT_TRUE(
      restores_as(path, {.adapters = {adapters::rename("a", "b"), adapters::rename("b", "a")}}, {{"a", b}, {"b", a}}));
  EXPECT_TRUE(restores_as(path, {.adapters = {adapters::copy("a", "b"), adapters::drop("b")}}, {{"a", a}, {"b", a}}));
}

TEST(Rules, ARenamedEntryIsGoneFromItsOldName) {
  const Grid grid = Grid::counting({4});
  const RestoreOptions options{.may_be_missing = {"layer0"}, .adapters = {adapters::rename("layer0", "layer1")}};
  EXPECT_TRUE(restores_as(save_model({{"layer0", grid}}), options,
                          {{"layer0", {{4}, Numbers(4, poison_number)}}, {"layer1", grid}}));
}

TEST(Rules, RenameCoversValuesAndSavables) {
  std::int64_t step = 5;
  TextSavable rng("rank " + std::to_string(rank()));
  TextSavable feed("item 3");
  const auto state_under = [&](const std::string& prefix) {
    return State(line_mesh())
        .add(prefix + "step", &step)
        .add_per_rank(prefix + "rng", rng)
        .add_feed(prefix + "in", 7, feed);
  };
  const auto path = save_state(state_under("old/"));
  step = 0;
  rng.text = feed.text = "";
  const auto report = restore(path, state_under("new/"), {.adapters = {adapters::rename("old/*", "new/*")}});
  EXPECT_EQ(step, 5);
  EXPECT_EQ(rng.text, "rank " + std::to_string(rank()));
  EXPECT_EQ(feed.text, "item 3");
  EXPECT_EQ(report.adapted, (Names{"new/in", "new/rng", "new/step"}));
}

TEST(Rules, SlotsFollowTheirVariables) {
  Model stored{{"model/frozen.qk", Grid::counting({2, 4}, 500)}, {"opt/a.qk/step", Grid::counting({}, 42)}};
  stored["model/a.qk"] = Grid::counting({3, 4});
  stored["opt/a.qk/m"] = Grid::counting({3, 4}, 100);
  Model expected;
  for (const auto& [name, grid] : stored) {
    for (const int part : {0, 1}) {
      const std::string made = std::string(name).replace(name.find("qk"), 2, part == 0 ? "q" : "k");
      expected[made] = grid.shape.empty() ? grid : grid.cut(1, 2L * part, 2).transposed({1, 0});
    }
  }
  const Adapter steps = adapters::chain({adapters::split("*.qk", {"*.q", "*.k"}, 1), adapters::transpose("model/*")});
  const RestoreOptions options{.adapters = {adapters::with_slots(steps, "model/*", {"opt/*/m", "opt/*/step"})}};
  EXPECT_TRUE(restores_as(save_model(stored), options, expected));

  stored["opt/a.qk/m"] = Grid::counting({3});
  EXPECT_TRUE(is_refused(save_model(stored), options, expected, ErrorCode::mismatch, {"slot opt/a.qk/m is [3]"}));
}

TEST(Rules, DtypesAreCastOnlyOnRequest) {
  const auto path = save_model({{"w", Grid::counting({2, 2})}});
  std::vector<double> numbers(6, -1);
  State state(line_mesh());
  state.add("w", Tensor::sharded(numbers, {2, 3}, Layout()));
  RestoreOptions options{.adapters = {adapters::chain({adapters::transpose("w"), adapters::resize("w")})}};
  EXPECT_TRUE(fails_everywhere(ErrorCode::mismatch, [&] { restore(path, state, options); }, {"int32", "float64"}));
  options.validation = Validation::exact_up_to_dtype;
  restore(path, state, options);
  EXPECT_EQ(numbers, (std::vector<double>{1, 3, 0, 2, 4, 0}));
}

TEST(Rules, BadRulesAreRefusedBeforeMemoryChanges) {
  const Model model{{"a", Grid::counting({4, 6})}, {"b", Grid::counting({3, 5})}, {"n.0", Grid::counting({2})},
                    {"n.2", Grid::counting({2})},  {"m.0", Grid::counting({2})},  {"m.1", Grid::counting({3})}};
  const auto path = save_model(model);
  using namespace adapters;
  const std::vector<std::tuple<std::vector<Adapter>, ErrorCode, std::string>> cases{
      {{rename("nothing*", "x*")}, ErrorCode::mismatch, "matches nothing"},
      {{chain({transpose("a"), drop("z")})}, ErrorCode::mismatch, "drop(\"z\"): it matches nothing"},
      {{restack_tables()}, ErrorCode::mismatch, "matches nothing"},
      {{copy("a", "unwanted")}, ErrorCode::mismatch, "matches nothing in the state"},
      {{rename("a", "x"), rename("b", "x")}, ErrorCode::invalid_argument, "two rules"},
      {{resize("a"), transpose("a")}, ErrorCode::invalid_argument, "two rules"},
      {{transpose("a"), rename("a", "x")}, ErrorCode::invalid_argument, "two rules"},
      {{rename("?", "x")}, ErrorCode::invalid_argument, "makes x twice"},
      {{rename("a", "b")}, ErrorCode::invalid_argument, "there already"},
      {{rename("[a", "x")}, ErrorCode::invalid_argument, "pattern"},
      {{rename("a", "*")}, ErrorCode::invalid_argument, "replacement"},
      {{nullptr}, ErrorCode::invalid_argument, "null"},
      {{chain({})}, ErrorCode::invalid_argument, "no steps"},
      {{split("a", {"x", "y", "z"}, 0)}, ErrorCode::mismatch, "3 equal parts do not add up"},
      {{split("a", {"x", "y"}, 1, {7, -1})}, ErrorCode::mismatch, "do not add up"},
      {{split("a", {"x", "y"}, 1, {6})}, ErrorCode::invalid_argument, "2 parts, but 1 sizes"},
      {{split("a", {"x"}, 2)}, ErrorCode::mismatch, "no dimension 2"},
      {{concatenate({"a", "b"}, "x", 0)}, ErrorCode::mismatch, "only dimension 0 may differ"},
      {{concatenate({"a", "c"}, "x", 0)}, ErrorCode::mismatch, "needs c"},
      {{stack("n.#", "n")}, ErrorCode::mismatch, "lacks index 1"},
      {{stack("m.#", "m")}, ErrorCode::mismatch, "m.1 is [3]"},
      {{stack("m.*", "m")}, ErrorCode::invalid_argument, "no \"#\""},
      {{transpose("a", {0, 0})}, ErrorCode::invalid_argument, "twice"},
      {{transpose("a", {0})}, ErrorCode::mismatch, "orders 1 dimensions"},
      {{transpose("a")}, ErrorCode::mismatch, "[6,4]"},
      {{resize("a", 0, -1)}, ErrorCode::invalid_argument, "resize"},
      {{chain({resize("a"), transpose("a")})}, ErrorCode::invalid_argument, "leaves to the state"},
  };
  for (const auto& [rules, code, phrase] : cases) {
    EXPECT_TRUE(is_refused(path, {.validation = Validation::contains_state, .adapters = rules}, model, code, {phrase}))
        << phrase;
  }
}

TEST(Rules, APartThatNoRankWantsIsADifferenceUnderExact) {
  const Grid grid = Grid::counting({4, 2});
  const auto path = save_model({{"qk", grid}});
  RestoreOptions options{.adapters = {adapters::split("qk", {"q", "k_part"}, 0)}};
  const Model only_q{{"q", grid.cut(0, 0, 2)}};
  EXPECT_TRUE(is_refused(path, options, only_q, ErrorCode::mismatch, {"k_part"}));
  options.filter = [](std::string_view name) { return name == "q"; };
  EXPECT_TRUE(restores_as(path, options, only_q));
}

TEST(Rules, PipelineStagesEachUseSomeOfTheRules) {
  const Grid layers = Grid::counting({ranks(), 3, 2});
  const Grid head = Grid::counting({2, 5}, 900);
  const auto path = save_model({{"layers", layers}, {"head", head}});
  LocalModel local;
  local.add("layer" + std::to_string(rank()), layers.layer(0, rank()), {Box::whole({3, 2})});
  if (rank() == ranks() - 1) local.add("head", head.transposed({1, 0}), {Box::whole({5, 2})});
  RestoreOptions options{.adapters = {adapters::transpose("head"), adapters::unstack("layers", "layer#")}};
  restore(path, local.poison().state(), options);
  EXPECT_TRUE(local.is_right());

  if (ranks() == 1) return;
  if (rank() == 0) options.adapters.front() = adapters::drop("head");
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, [&] { restore(path, local.poison().state(), options); },
                               {"disagree"}));
  EXPECT_TRUE(local.is_poisoned());
}

TEST(FineTuning, TheReportNamesWhatWasRestoredAdaptedKeptAndIgnored) {
  const Grid grid = Grid::counting({4});
  const auto path = save_model({{"body", grid}, {"old", grid}, {"head", grid}, {"mask", grid}});
  const Model wanted{{"body", grid}, {"new", grid}, {"lora/a", {{2}, Numbers(2, poison_number)}}};
  RestoreOptions options{.validation = Validation::contains_state,
                         .adapters = {adapters::rename("old", "new"), adapters::drop("mask")}};
  EXPECT_TRUE(is_refused(path, options, wanted, ErrorCode::mismatch, {"lora/a", "not in the checkpoint"}));

  options.may_be_missing = {"lora/*", "body"};
  LocalModel local(wanted);
  double scale = 0.5;
  const auto report = restore(path, local.poison().state().add("lora/scale", &scale), options);
  EXPECT_TRUE(local.is_right());
  EXPECT_EQ(scale, 0.5);
  EXPECT_EQ(report.restored, Names{"body"});
  EXPECT_EQ(report.adapted, Names{"new"});
  EXPECT_EQ(report.kept, (Names{"lora/a", "lora/scale"}));
  EXPECT_EQ(report.ignored, (Names{"head", "mask"}));
}

TEST(FineTuning, AnEntryThatMayBeMissingMustStillFitIfItIsThere) {
  const auto path = save_model({{"head", Grid::counting({4})}});
  EXPECT_TRUE(
      is_refused(path, {.may_be_missing = {"head"}}, {{"head", Grid::counting({5})}}, ErrorCode::mismatch, {"[5]"}));
  EXPECT_TRUE(restores_as(path, {.may_be_missing = {"head"}, .adapters = {adapters::drop("head")}},
                          {{"head", {{5}, Numbers(5, poison_number)}}}));
}

}  // namespace
}  // namespace meshckpt::test
