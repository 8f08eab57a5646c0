#include <rapidcheck.h>

#include "engine/adapters/models.hpp"
#include "engine/adapters/random_change.hpp"
#include "engine/adapters/rule.hpp"

namespace meshckpt::test {
namespace {

using internal::Region;
using internal::View;

std::int64_t draw_shrinkable(std::int64_t low, std::int64_t high) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(low, high + 1));
}

Region draw_region(const Draw& draw, const Shape& shape) {
  Region region = Region::of(draw_box(draw, shape));
  for (std::size_t d = 0; d < shape.size(); ++d) {
    region.step[d] = draw(1, 4);
    region.count[d] = (region.count[d] - 1) / region.step[d] + 1;
  }
  return region;
}

Grid pick(const Grid& grid, const Region& region) {
  return Grid::of(region.count.to_shape(), [&](Shape index) {
    for (std::size_t d = 0; d < index.size(); ++d) index[d] = region.start[d] + index[d] * region.step[d];
    return grid.at(index);
  });
}

View view_of_grid(Grid& grid) {
  return View::dense(reinterpret_cast<std::byte*>(grid.numbers.data()), DType::int32, grid.shape);
}

/// Carries a trace out on tensors in memory, and checks that it writes each element once.
Numbers trace_in_memory(const internal::Offer& offer, const Region& region, const std::vector<Grid>& stored) {
  Grid result = Grid::of(region.count.to_shape(), [](const Shape&) { return poison_number; });
  internal::Trace trace;
  trace.follow(offer, region, view_of_grid(result));
  std::int64_t written = 0;
  for (const auto& read : trace.reads) {
    Grid part = pick(stored[read.tensor], read.region);
    internal::copy_elements(view_of_grid(part), read.target);
    written += read.target.bytes();
  }
  for (const View& padding : trace.zeros) {
    internal::zero_elements(padding);
    written += padding.bytes();
  }
  RC_ASSERT(written == view_of_grid(result).bytes());
  return result.numbers;
}

void check_against_reference(const RandomChange& change) {
  internal::Offers offers;
  std::vector<Grid> stored;
  for (const auto& [name, grid] : change.stored()) {
    offers[name] = std::make_shared<internal::Offer>(internal::Offer{
        .stored_name = name, .stored_tensor = static_cast<std::uint32_t>(stored.size()), .shape = grid.shape});
    stored.push_back(grid);
  }
  internal::Rule::of(change.adapter())->changes(offers).apply_to(offers);
  RC_ASSERT(offers.size() == change.expected().size());
  for (const auto& [name, grid] : change.expected()) {
    const internal::Offer& offer = *offers.at(name);
    RC_ASSERT(offer.shape == grid.shape);
    if (grid.numbers.empty()) continue;
    RC_ASSERT(trace_in_memory(offer, Region::of(Box::whole(grid.shape)), stored) == grid.numbers);
    const Region region = draw_region(draw_shrinkable, grid.shape);
    RC_ASSERT(trace_in_memory(offer, region, stored) == pick(grid, region).numbers);
  }
}

/// Ranks need nothing of each other here, so they share the kinds out.
TEST(AdapterProperty, EachAdapterAloneAndChainedEqualsTheSerialReference) {
  for (int kind = rank(); kind < change_kinds; kind += ranks()) {
    EXPECT_TRUE(rc::check("kind " + std::to_string(kind), [&] {
      RandomChange change(draw_shrinkable, "");
      for (auto before = draw_shrinkable(0, 3); before > 0; --before) change.add(draw_kind(draw_shrinkable));
      change.add(static_cast<ChangeKind>(kind));
      check_against_reference(change);
    }));
  }
}

TEST(AdapterProperty, TablesRestackedAgainAndAgainEqualTheSerialReference) {
  EXPECT_TRUE(rc::check([] {
    RandomChange change(draw_shrinkable, "");
    for (auto times = draw_shrinkable(2, 4); times > 0; --times) change.add(ChangeKind::restack_tables);
    check_against_reference(change);
  }));
}

TEST(AdapterProperty, RestoresOfRandomBoxesEqualTheSerialReference) {
  const ManyChanges changes(seeded_draw(ranks()));
  const auto path = save_model(changes.stored);
  EXPECT_TRUE(restores_as(path, {.adapters = changes.adapters}, changes.expected));

  const Draw draw = seeded_draw(100 + rank());
  LocalModel local;
  for (const auto& [name, grid] : changes.expected) {
    std::vector<Box> boxes(draw(0, 2));
    for (Box& box : boxes) box = draw_box(draw, grid.shape);
    if (rank() == 0 || !boxes.empty()) local.add(name, grid, boxes);
  }
  restore(path, local.poison().state(), {.adapters = changes.adapters});
  EXPECT_TRUE(local.is_right());
}

TEST(AdapterProperty, CallbacksOfReadyMadeAdaptersKeepThePublicContract) {
  const ManyChanges changes(seeded_draw(10 + ranks()));
  const Reader reader(save_model(changes.stored));
  const Draw draw = seeded_draw(rank());
  for (std::size_t i = rank(); i < changes.adapters.size(); i += ranks()) {
    ASSERT_TRUE(changes.adapters[i]->is_applicable(reader));
    const Adapter adapter = changes.adapters[i]->create_from_checkpoint(reader);
    for (const auto& [name, grid] : changes.expected) {
      const auto [object_name, callback] = adapter->maybe_reshard(name);
      EXPECT_EQ(object_name, name);
      EXPECT_EQ(callback != nullptr, name.starts_with("case" + std::to_string(i) + "/"));
      if (!callback || grid.numbers.empty()) continue;
      const Box box = draw_box(draw, grid.shape);
      EXPECT_EQ(read_by_contract(reader, *callback, name, {grid.shape, box}), grid.cut(box).numbers) << name;
    }
  }
}

}  // namespace
}  // namespace meshckpt::test
