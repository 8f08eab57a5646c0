#include "cli/terminal/json.hpp"

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

namespace meshckpt::internal::cli {

Json::Json(double number) {
  if (std::isfinite(number)) {
    text_ = nlohmann::json(number).dump();
  } else if (std::isnan(number)) {
    text_ = R"("nan")";
  } else {
    text_ = number > 0 ? R"("inf")" : R"("-inf")";
  }
}

Json::Json(std::string_view text)
    : text_(nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace)) {}

Json Json::verbatim(std::string text) {
  Json json;
  json.text_ = std::move(text);
  return json;
}

Json Json::array(const Items& items) {
  std::string text = "[";
  for (const Json& item : items) text.append(text.size() > 1 ? "," : "").append(item.text_);
  return verbatim(std::move(text) + "]");
}

Json Json::object(const Members& members) {
  std::string text = "{";
  for (const auto& [key, item] : members) {
    text.append(text.size() > 1 ? "," : "").append(Json(key).text_).append(":").append(item.text_);
  }
  return verbatim(std::move(text) + "}");
}

Json Json::of_value(const Value& value) {
  switch (value.kind()) {
    case Value::Kind::none:
      break;
    case Value::Kind::boolean:
      return value.as_bool();
    case Value::Kind::integer:
      return verbatim(value.as_decimal());
    case Value::Kind::real:
      return value.as_double();
    case Value::Kind::string:
      return value.as_string();
    case Value::Kind::bytes: {
      std::string hex;
      for (const std::byte byte : value.as_bytes()) hex += fmt::format("{:02x}", static_cast<int>(byte));
      return object({{"hex", hex}});
    }
    case Value::Kind::list:
    case Value::Kind::tuple: {
      Items items;
      for (const Value& item : value.items()) items.push_back(of_value(item));
      return array(items);
    }
    case Value::Kind::map: {
      Members members;
      for (const auto& [key, item] : value.entries()) {
        members.emplace_back(key.kind() == Value::Kind::string ? key.as_string() : key.as_decimal(), of_value(item));
      }
      return object(members);
    }
  }
  return {};
}

}  // namespace meshckpt::internal::cli
