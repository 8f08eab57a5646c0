#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace meshckpt::internal {

/// The one language of name patterns. A pattern matches a whole name.
///
///   *      any text, "/" and "." included, and as little as will do
///   ?      one character
///   #      a whole run of digits
///   [a-c]  one of these ASCII characters; [!a-c] is any other character
///   {x,y}  one of these texts
///   \c     the character c itself
///
/// Each wildcard captures what it matched. In a replacement, `*`, `?` and `#` stand for the next capture of their own
/// kind, and `{2}` for the second capture of any kind.
class Pattern {
 public:
  struct Capture {
    /// The wildcard's first character.
    char wildcard = '*';
    std::string text;
  };
  using Captures = std::vector<Capture>;

  /// Throws `invalid_argument` if `text` is malformed.
  explicit Pattern(std::string_view text);

  [[nodiscard]] const std::string& text() const noexcept { return text_; }
  [[nodiscard]] bool matches(std::string_view name) const { return match(name).has_value(); }
  [[nodiscard]] std::optional<Captures> match(std::string_view name) const;

  /// `replacement` filled in from `name`, or nothing if `name` does not match.
  [[nodiscard]] std::optional<std::string> rename(std::string_view name, std::string_view replacement) const;
  /// Throws what `rename` would throw for `replacement`, without needing a name that matches.
  void check_replacement(std::string_view replacement) const;

 private:
  struct Token {
    /// 0 for plain text.
    char wildcard = 0;
    /// The plain text, the texts of a choice, or the characters of a set.
    std::vector<std::string> texts = {};
    bool negated = false;
  };
  class Parser;
  class Matcher;

  std::string text_;
  std::vector<Token> tokens_;
};

/// Throws `invalid_argument` if `replacement` is malformed or asks for a capture that is not there.
[[nodiscard]] std::string substitute(std::string_view replacement, const Pattern::Captures& captures);

[[nodiscard]] std::vector<Pattern> parse_patterns(std::span<const std::string> texts);
[[nodiscard]] bool matches_any(std::span<const Pattern> patterns, std::string_view name);

}  // namespace meshckpt::internal
