#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>

/// How the values of settings are written. Case, and blanks around a value, do not matter. The readers throw
/// `invalid_argument`, with a cause that says what is taken.
namespace meshckpt::internal {

/// "4096", "64K", "4MiB" or "1.5 GB". Every unit is a power of 1024.
[[nodiscard]] std::int64_t read_size(std::string_view text);
[[nodiscard]] std::string spell_size(std::int64_t bytes);

/// "90", "90s", "30min" or "2h", above zero.
[[nodiscard]] double read_seconds(std::string_view text);
[[nodiscard]] int read_count(std::string_view text);
[[nodiscard]] bool read_switch(std::string_view text);
/// Its position among `words`.
[[nodiscard]] int read_choice(std::string_view text, std::initializer_list<std::string_view> words);

/// "a=1,b=2". Semicolons and blanks separate too.
[[nodiscard]] std::map<std::string, std::string> read_pairs(std::string_view text);
[[nodiscard]] std::string spell_pairs(const std::map<std::string, std::string>& pairs);

}  // namespace meshckpt::internal
