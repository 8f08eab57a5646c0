#include <algorithm>
#include <numeric>
#include <utility>

#include "base/errors.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "engine/adapters/rule.hpp"
#include "engine/adapters/stacking_text.hpp"
#include "geometry/shape.hpp"
#include "meshckpt/adapters.hpp"

namespace meshckpt::internal {
namespace {

/// The rows of one table that lie in one shard.
struct TableRows {
  Region in_table;
  Region in_stack;
};

TableRows rows_in_shard(const TableStacking& stacking, const StackedTable& table, std::int64_t shard) {
  const std::int64_t first = (shard + stacking.shards - table.rotation % stacking.shards) % stacking.shards;
  const Shape count{ceil_div(std::max<std::int64_t>(table.rows - first, 0), stacking.shards), table.columns};
  return {{{first, 0}, count, {stacking.shards, 1}},
          {{shard * stacking.rows_per_shard + table.offset, 0}, count, {1, 1}}};
}

OfferPtr table_of_stack(const OfferPtr& stack, const TableStacking& stacking, const StackedTable& table) {
  const TableStacking sizes{stacking.shards, stacking.rows_per_shard, stacking.columns};
  return made_offer({table.rows, table.columns}, {stack}, [sizes, table](const Region& wanted) {
    // The wanted rows visit a few shards in turn, and then the same ones again.
    const std::int64_t visited = std::min(wanted.count[0], sizes.shards / std::gcd(sizes.shards, wanted.step[0]));
    std::vector<Patch> patches;
    for (std::int64_t i = 0; i < visited; ++i) {
      const std::int64_t row = wanted.start[0] + i * wanted.step[0];
      TableRows rows = rows_in_shard(sizes, table, (row + table.rotation % sizes.shards) % sizes.shards);
      patches.push_back(Patch::copy(std::move(rows.in_table), 0, std::move(rows.in_stack)));
    }
    return patches;
  });
}

/// For tables in the order of their offsets.
void add_shard_patches(const TableStacking& stacking, std::int64_t shard, std::vector<Patch>& patches) {
  const auto pad = [&](const Box& box) {
    if (!box.empty()) patches.push_back(Patch::padding(box, Padding::zeros));
  };
  std::int64_t next_row = shard * stacking.rows_per_shard;
  for (std::size_t i = 0; i < stacking.tables.size(); ++i) {
    const std::int64_t columns = stacking.tables[i].columns;
    TableRows rows = rows_in_shard(stacking, stacking.tables[i], shard);
    const std::int64_t start = rows.in_stack.start[0];
    const std::int64_t count = rows.in_stack.count[0];
    if (count == 0) continue;
    pad({{next_row, 0}, {start - next_row, stacking.columns}});
    pad({{start, columns}, {count, stacking.columns - columns}});
    patches.push_back(Patch::copy(std::move(rows.in_stack), i, std::move(rows.in_table)));
    next_row = start + count;
  }
  pad({{next_row, 0}, {(shard + 1) * stacking.rows_per_shard - next_row, stacking.columns}});
}

OfferPtr stack_of_tables(const std::string& name, TableStacking stacking, const Offers& offers) {
  Offer stack{.shape = stacking.shape()};
  if (stacking.tables.empty()) fail(ErrorCode::invalid_argument, "the stack {} has no tables", printable(name));
  stack.stacking = stacking_text(stacking);
  std::ranges::sort(stacking.tables, {}, &StackedTable::offset);
  for (const StackedTable& table : stacking.tables) {
    const OfferPtr& input = stack.inputs.emplace_back(tensor_named(offers, table.name));
    if (known_shape(table.name, *input) != Shape{table.rows, table.columns}) {
      fail(ErrorCode::mismatch, "table {} is stored as {}, but the stack {} has it as {}", printable(table.name),
           format_shape(input->shape), printable(name), format_shape({table.rows, table.columns}));
    }
  }
  stack.patches = [sorted = std::move(stacking)](const Region& wanted) {
    const std::int64_t last_row = wanted.start[0] + (wanted.count[0] - 1) * wanted.step[0];
    std::vector<Patch> patches;
    for (auto shard = wanted.start[0] / sorted.rows_per_shard; shard <= last_row / sorted.rows_per_shard; ++shard) {
      add_shard_patches(sorted, shard, patches);
    }
    return patches;
  };
  return std::make_shared<Offer>(std::move(stack));
}

Changes take_stacks_apart(const Offers& offers) {
  Changes changes;
  for (const auto& [name, offer] : offers) {
    if (offer->stacking.empty()) continue;
    const TableStacking stacking = parse_stacking(name, offer->stacking, offer->shape);
    changes.taken.insert(name);
    for (const StackedTable& table : stacking.tables) changes.make(table.name, table_of_stack(offer, stacking, table));
  }
  return changes;
}

Changes restack(const Offers& offers, const std::map<std::string, TableStacking>& stacks) {
  Changes changes = take_stacks_apart(offers);
  if (changes.taken.empty() && stacks.empty()) {
    fail(ErrorCode::mismatch, "it matches nothing: no stored tensor has a stacking (see TableStacking::annotate)");
  }
  Offers tables = offers;
  changes.apply_to(tables);
  for (const auto& stack : stacks) {
    for (const StackedTable& table : stack.second.tables) {
      changes.made.erase(table.name);
      if (offers.contains(table.name)) changes.taken.insert(table.name);
    }
  }
  for (const auto& [name, stacking] : stacks) changes.make(name, stack_of_tables(name, stacking, tables));
  return changes;
}

}  // namespace
}  // namespace meshckpt::internal

namespace meshckpt::adapters {

Adapter restack_tables(std::map<std::string, TableStacking> stacks) {
  std::string description = stacks.empty() ? "restack_tables()"
                                           : fmt::format(R"(restack_tables("{}"{}))", stacks.begin()->first,
                                                         stacks.size() > 1 ? ", ..." : "");
  return internal::make_rule(std::move(description), internal::restack, std::move(stacks));
}

}  // namespace meshckpt::adapters
