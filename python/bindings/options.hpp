#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include "bindings.hpp"

namespace meshckpt::python {

/// Keyword arguments on their way into an options struct. What the caller left out, or gave as None, keeps the
/// struct's default.
class Keywords {
 public:
  explicit Keywords(const nb::dict& given) : left_(nb::borrow<nb::dict>(given.attr("copy")())) {}

  /// None if it was not given.
  [[nodiscard]] nb::object take(const char* key);

  template <class T>
  void read(const char* key, T& field, const char* advice = "") {
    const nb::object given = take(key);
    if (!given.is_none() && !nb::try_cast(given, field)) refuse(key, given, advice);
  }

  /// An enumeration, by the names of its values in order.
  template <class Enum>
  void choose(const char* key, Enum& field, std::initializer_list<std::string_view> names) {
    field = static_cast<Enum>(position(key, static_cast<int>(field), names));
  }

  /// Throws if a keyword was not taken.
  void finish() const;
  [[noreturn]] static void refuse(const char* key, nb::handle given, const std::string& advice);

 private:
  [[nodiscard]] int position(const char* key, int otherwise, std::initializer_list<std::string_view> names);

  nb::dict left_;
  std::string known_;
};

/// `writer`, `check_replicas` and `storage`, which `SaveOptions` and `CheckpointerOptions` share.
void read_writing(Keywords& keywords, Writer& writer, bool& check_replicas, StorageOptions& storage);

/// The caller's `progress`, if any, and the check for Ctrl-C.
[[nodiscard]] ProgressCallback read_progress(Keywords& keywords);

[[nodiscard]] nb::dict settings_fields(const std::map<std::string, Setting>& settings);
[[nodiscard]] nb::dict report_fields(const SaveReport& report);
[[nodiscard]] nb::dict report_fields(const RestoreReport& report);

}  // namespace meshckpt::python
