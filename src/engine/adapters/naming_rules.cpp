#include <utility>

#include "base/errors.hpp"
#include "engine/adapters/rule.hpp"
#include "meshckpt/adapters.hpp"

namespace meshckpt::internal {
namespace {

Changes under_new_names(const Offers& offers, const std::string& pattern, const std::string& to, bool old_names_stay) {
  Changes changes;
  for (const Match& match : matching_entries(offers, pattern)) {
    if (!old_names_stay) changes.taken.insert(match.name);
    changes.make(substitute(to, match.captures), match.offer);
  }
  return changes;
}

Changes without(const Offers& offers, const std::string& pattern) {
  Changes changes;
  for (const Match& match : matching_entries(offers, pattern)) changes.taken.insert(match.name);
  return changes;
}

}  // namespace
}  // namespace meshckpt::internal

namespace meshckpt::adapters {

Adapter rename(std::string pattern, std::string to) {
  std::string description = fmt::format(R"(rename("{}", "{}"))", pattern, to);
  return internal::make_rule(std::move(description), internal::under_new_names, std::move(pattern), std::move(to),
                             false);
}

Adapter copy(std::string pattern, std::string to) {
  std::string description = fmt::format(R"(copy("{}", "{}"))", pattern, to);
  return internal::make_rule(std::move(description), internal::under_new_names, std::move(pattern), std::move(to),
                             true);
}

Adapter drop(std::string pattern) {
  std::string description = fmt::format(R"(drop("{}"))", pattern);
  return internal::make_rule(std::move(description), internal::without, std::move(pattern));
}

}  // namespace meshckpt::adapters
