#include "storage/sources/json_walk.hpp"

#include <nlohmann/json.hpp>
#include <set>
#include <utility>
#include <vector>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace meshckpt::internal {
namespace {

constexpr std::size_t max_json_depth = 64;

/// A handler for nlohmann's SAX parser.
class JsonWalker {
 public:
  using Kind = JsonItem::Kind;

  JsonWalker(std::string_view what, const std::function<void(JsonPath, const JsonItem&)>& visit)
      : what_(what), visit_(visit) {}

  bool null() { return emit({.kind = Kind::null}); }
  bool boolean(bool /*flag*/) { return emit({}); }
  bool number_integer(std::int64_t negative) { return emit({.number = static_cast<double>(negative)}); }
  bool number_unsigned(std::uint64_t number) {
    const auto rounded = static_cast<double>(number);
    if (!std::in_range<std::int64_t>(number)) return emit({.number = rounded});
    return emit({.kind = Kind::count, .count = static_cast<std::int64_t>(number), .number = rounded});
  }
  bool number_float(double number, const std::string& /*text*/) { return emit({.number = number}); }
  bool string(const std::string& text) { return emit({.kind = Kind::string, .text = text}); }
  bool binary(const nlohmann::json::binary_t& /*bytes*/) { return emit({}); }
  bool start_object(std::size_t /*size*/) { return enter(Kind::object); }
  bool start_array(std::size_t /*size*/) { return enter(Kind::array); }
  bool end_object() { return leave(); }
  bool end_array() { return leave(); }

  bool key(const std::string& name) {
    if (!keys_seen_.back().insert(name).second) {
      fail(ErrorCode::corrupt, "{} has the key \"{}\" twice", what_, printable(name));
    }
    path_.back() = name;
    return true;
  }

  bool parse_error(std::size_t position, const std::string& /*token*/, const std::exception& /*error*/) {
    fail(ErrorCode::corrupt, "{} is not valid JSON (at its byte {})", what_, position);
  }

 private:
  bool emit(const JsonItem& item) {
    visit_(path_, item);
    return true;
  }

  bool enter(Kind kind) {
    if (path_.size() == max_json_depth) fail(ErrorCode::corrupt, "{} is nested over {} deep", what_, max_json_depth);
    emit({.kind = kind});
    path_.emplace_back();
    keys_seen_.emplace_back();
    return true;
  }

  bool leave() {
    path_.pop_back();
    keys_seen_.pop_back();
    return true;
  }

  std::string_view what_;
  const std::function<void(JsonPath, const JsonItem&)>& visit_;
  std::vector<std::string> path_;
  std::vector<std::set<std::string>> keys_seen_;
};

}  // namespace

void walk_json(std::string_view json, std::string_view what,
               const std::function<void(JsonPath, const JsonItem&)>& visit) {
  // The parser would take a NUL for the end of the text.
  if (const std::size_t nul = json.find('\0'); nul != std::string_view::npos) {
    fail(ErrorCode::corrupt, "{} is not valid JSON (at its byte {})", what, nul + 1);
  }
  JsonWalker walker(what, visit);
  nlohmann::json::sax_parse(json.begin(), json.end(), &walker);
}

}  // namespace meshckpt::internal
