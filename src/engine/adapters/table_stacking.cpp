#include "meshckpt/table_stacking.hpp"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>
#include <tuple>
#include <utility>

#include "base/errors.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "engine/adapters/stacking_text.hpp"
#include "geometry/shape.hpp"

namespace meshckpt::internal {
namespace {

void check_shard_count(std::int64_t shards) {
  if (shards < 1) fail(ErrorCode::invalid_argument, "a stack needs at least 1 shard, not {}", shards);
}

void check_table_fits(const StackedTable& table, const TableStacking& stacking) {
  if (table.name.empty() || !is_utf8(table.name)) {
    fail(ErrorCode::invalid_argument, "a table's name must be UTF-8 and not empty, unlike \"{}\"",
         printable(table.name));
  }
  if (std::min({table.rows, table.columns, table.offset, table.rotation}) < 0) {
    fail(ErrorCode::invalid_argument, "table {} has a negative size, offset or rotation", printable(table.name));
  }
  const std::int64_t rows_in_shard = ceil_div(table.rows, stacking.shards);
  if (table.columns > stacking.columns || rows_in_shard > stacking.rows_per_shard - table.offset) {
    fail(ErrorCode::invalid_argument, "table {} takes {} from row {} of each shard, and a shard is {}",
         printable(table.name), format_shape({rows_in_shard, table.columns}), table.offset,
         format_shape({stacking.rows_per_shard, stacking.columns}));
  }
}

std::vector<StackedTable> tables_by_offset(std::vector<StackedTable> tables) {
  std::ranges::sort(tables, {}, [](const StackedTable& t) { return std::tie(t.offset, t.rows, t.name); });
  return tables;
}

void check_tables_apart(const TableStacking& stacking) {
  std::set<std::string> names;
  std::int64_t end = 0;
  std::string previous;
  for (const StackedTable& table : tables_by_offset(stacking.tables)) {
    if (!names.insert(table.name).second) {
      fail(ErrorCode::invalid_argument, "table {} is in the stack twice", printable(table.name));
    }
    if (table.offset < end) {
      fail(ErrorCode::invalid_argument, "tables {} and {} overlap", printable(previous), printable(table.name));
    }
    end = table.offset + ceil_div(table.rows, stacking.shards);
    previous = table.name;
  }
}

std::int64_t stacking_number(const nlohmann::json& object, const char* key) {
  const nlohmann::json& number = object.at(key);
  if (!number.is_number_unsigned()) fail(ErrorCode::corrupt, "\"{}\" is not a count", key);
  return narrow<std::int64_t>(number.get<std::uint64_t>());
}

TableStacking stacking_from_json(const nlohmann::json& json) {
  TableStacking stacking{stacking_number(json, "shards"), stacking_number(json, "rows_per_shard"),
                         stacking_number(json, "columns")};
  for (const nlohmann::json& table : json.at("tables").get_ref<const nlohmann::json::array_t&>()) {
    stacking.tables.push_back({table.at("name").get<std::string>(), stacking_number(table, "rows"),
                               stacking_number(table, "columns"), stacking_number(table, "offset"),
                               stacking_number(table, "rotation")});
  }
  return stacking;
}

void check_stack_shape(const TableStacking& stacking, const Shape& shape) {
  if (stacking.shape() != shape) {
    fail(ErrorCode::invalid_argument, "the stacking is of {}, but the tensor is {}", format_shape(stacking.shape()),
         format_shape(shape));
  }
}

}  // namespace

std::string stacking_text(const Attributes& annotations) {
  const auto found = annotations.find(stacking_annotation);
  return found == annotations.end() ? "" : found->second;
}

std::string stacking_text(const TableStacking& stacking) {
  auto tables = nlohmann::json::array();
  for (const StackedTable& table : tables_by_offset(stacking.tables)) {
    tables.push_back({{"name", table.name},
                      {"rows", table.rows},
                      {"columns", table.columns},
                      {"offset", table.offset},
                      {"rotation", table.rotation % stacking.shards}});
  }
  return nlohmann::json{{"shards", stacking.shards},
                        {"rows_per_shard", stacking.rows_per_shard},
                        {"columns", stacking.columns},
                        {"tables", std::move(tables)}}
      .dump();
}

TableStacking parse_stacking(std::string_view name, std::string_view text, const Shape& shape) {
  try {
    TableStacking stacking = stacking_from_json(nlohmann::json::parse(text));
    check_stack_shape(stacking, shape);
    return stacking;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    fail_on(std::string(name), ErrorCode::corrupt, "its stored table stacking is not sound: {}",
            printable(error.what()));
  }
}

bool are_stacked_alike(std::string_view name, std::string_view a, std::string_view b, const Shape& shape) {
  const auto without_names = [&](std::string_view text) {
    TableStacking stacking = parse_stacking(name, text, shape);
    for (StackedTable& table : stacking.tables) table.name.clear();
    return stacking_text(stacking);
  };
  return without_names(a) == without_names(b);
}

}  // namespace meshckpt::internal

namespace meshckpt {

TableStacking TableStacking::pack(std::int64_t shards, std::vector<StackedTable> tables) {
  internal::check_shard_count(shards);
  TableStacking stacking{.shards = shards, .tables = std::move(tables)};
  for (StackedTable& table : stacking.tables) {
    internal::check_shape({table.rows, table.columns}, 1);
    table.offset = stacking.rows_per_shard;
    stacking.rows_per_shard += internal::ceil_div(table.rows, shards);
    stacking.columns = std::max(stacking.columns, table.columns);
    internal::check_shape({shards, stacking.rows_per_shard, stacking.columns}, 1);
  }
  return stacking;
}

std::optional<TableStacking> TableStacking::of(const TensorInfo& tensor) {
  const std::string text = internal::stacking_text(tensor.annotations);
  if (text.empty()) return std::nullopt;
  return internal::parse_stacking(tensor.name, text, tensor.shape);
}

Shape TableStacking::shape() const {
  internal::check_shard_count(shards);
  internal::check_shape({shards, rows_per_shard, columns}, 1);
  for (const StackedTable& table : tables) internal::check_table_fits(table, *this);
  internal::check_tables_apart(*this);
  return {shards * rows_per_shard, columns};
}

Tensor TableStacking::annotate(const Tensor& stack) const {
  internal::check_stack_shape(*this, stack.shape());
  return stack.annotated(internal::stacking_annotation, internal::stacking_text(*this));
}

}  // namespace meshckpt
