#include "base/errors.hpp"
#include "state/entries.hpp"
#include "state/value_node.hpp"

namespace meshckpt::internal {
namespace {

void assign_variable(std::int64_t* variable, const Value& value) {
  *variable = value.as_int64();
}
void assign_variable(double* variable, const Value& value) {
  *variable = value.as_double();
}
void assign_variable(bool* variable, const Value& value) {
  *variable = value.as_bool();
}
void assign_variable(std::string* variable, const Value& value) {
  *variable = value.as_string();
}
void assign_variable(Value* variable, const Value& value) {
  *variable = value;
}
void assign_variable(const void* /*variable*/, const Value& /*value*/) {
  fail(ErrorCode::invalid_argument, "a const variable cannot be restored into");
}

std::optional<std::string> kind_misfit(const Value& value, Value::Kind kind, std::string_view type) {
  if (value.kind() == kind) return std::nullopt;
  return fmt::format("stored {}, state has {}", with_article(value.kind()), type);
}

std::optional<std::string> misfit_of(const std::int64_t* /*variable*/, const Value& value) {
  if (auto misfit = kind_misfit(value, Value::Kind::integer, "int64")) return misfit;
  try {
    (void)value.as_int64();
    return std::nullopt;
  } catch (const Error&) {
    return fmt::format("stored {}, which the state's int64 cannot hold", to_string(value));
  }
}
std::optional<std::string> misfit_of(const double* /*variable*/, const Value& value) {
  return kind_misfit(value, Value::Kind::real, "double");
}
std::optional<std::string> misfit_of(const bool* /*variable*/, const Value& value) {
  return kind_misfit(value, Value::Kind::boolean, "bool");
}
std::optional<std::string> misfit_of(const std::string* /*variable*/, const Value& value) {
  return kind_misfit(value, Value::Kind::string, "string");
}
std::optional<std::string> misfit_of(const Value* /*variable*/, const Value& /*value*/) {
  return std::nullopt;
}

}  // namespace

Value load_value(const ValuePointer& variable) {
  return std::visit([](const auto* pointer) { return Value(*pointer); }, variable);
}

bool is_writable(const ValuePointer& variable) noexcept {
  return std::holds_alternative<std::int64_t*>(variable) || std::holds_alternative<double*>(variable) ||
         std::holds_alternative<bool*>(variable) || std::holds_alternative<std::string*>(variable) ||
         std::holds_alternative<Value*>(variable);
}

std::optional<std::string> value_misfit(const ValuePointer& variable, const Value& value) {
  return std::visit([&](const auto* pointer) { return misfit_of(pointer, value); }, variable);
}

void store_value(const ValuePointer& variable, const Value& value) {
  std::visit([&](auto* pointer) { assign_variable(pointer, value); }, variable);
}

}  // namespace meshckpt::internal
