#include "base/errors.hpp"
#include "base/text.hpp"
#include "state/value_node.hpp"

namespace meshckpt {
namespace {

std::string real_text(double number) {
  const std::string text = fmt::format("{}", number);
  return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
}

std::string integer_text(const Value& value) {
  constexpr std::size_t most_bytes_shown = 4096;  // finding the digits takes quadratic time
  const std::size_t bytes = value.encode().size();
  return bytes <= most_bytes_shown ? value.as_decimal() : fmt::format("<an integer of about {} bytes>", bytes);
}

std::string quoted_text(std::string_view text, bool ascii_only) {
  std::string escaped;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    if (letter == '\\' || letter == '\'') escaped += '\\';
    if (letter == '\n') {
      escaped += "\\n";
    } else if (ascii_only && code >= 0x80) {
      escaped += fmt::format("\\x{:02x}", code);
    } else {
      escaped += letter;
    }
  }
  return "'" + internal::printable(escaped) + "'";
}

std::string items_text(const Value::Items& items) {
  std::string text;
  for (const Value& item : items) text += (text.empty() ? "" : ", ") + to_string(item);
  return text;
}

std::string entries_text(const Value::Entries& entries) {
  std::string text;
  for (const auto& [key, item] : entries) text += (text.empty() ? "" : ", ") + to_string(key) + ": " + to_string(item);
  return text;
}

}  // namespace

std::string_view to_string(Value::Kind kind) noexcept {
  switch (kind) {
    case Value::Kind::none:
      return "none";
    case Value::Kind::boolean:
      return "boolean";
    case Value::Kind::integer:
      return "integer";
    case Value::Kind::real:
      return "real";
    case Value::Kind::string:
      return "string";
    case Value::Kind::bytes:
      return "bytes";
    case Value::Kind::list:
      return "list";
    case Value::Kind::tuple:
      return "tuple";
    case Value::Kind::map:
      return "map";
  }
  return "unknown";
}

std::string to_string(const Value& value) {
  switch (value.kind()) {
    case Value::Kind::none:
      break;
    case Value::Kind::boolean:
      return value.as_bool() ? "True" : "False";
    case Value::Kind::integer:
      return integer_text(value);
    case Value::Kind::real:
      return real_text(value.as_double());
    case Value::Kind::string:
      return quoted_text(value.as_string(), false);
    case Value::Kind::bytes:
      return "b" + quoted_text({reinterpret_cast<const char*>(value.as_bytes().data()), value.as_bytes().size()}, true);
    case Value::Kind::list:
      return "[" + items_text(value.items()) + "]";
    case Value::Kind::tuple:
      return "(" + items_text(value.items()) + (value.items().size() == 1 ? ",)" : ")");
    case Value::Kind::map:
      return "{" + entries_text(value.entries()) + "}";
  }
  return "None";
}

std::string internal::with_article(Value::Kind kind) {
  if (kind == Value::Kind::none || kind == Value::Kind::bytes) return std::string(to_string(kind));
  return fmt::format("{} {}", kind == Value::Kind::integer ? "an" : "a", to_string(kind));
}

}  // namespace meshckpt
