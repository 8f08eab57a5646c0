#include "base/pattern.hpp"

#include <algorithm>
#include <charconv>
#include <map>

#include "base/errors.hpp"

namespace meshckpt::internal {
namespace {

bool is_digit_at(std::string_view text, std::size_t at) {
  return at < text.size() && text[at] >= '0' && text[at] <= '9';
}

/// Where the UTF-8 character at `at` ends.
std::size_t character_end(std::string_view text, std::size_t at) {
  ++at;
  while (at < text.size() && (static_cast<unsigned char>(text[at]) & 0xC0U) == 0x80U) ++at;
  return at;
}

[[noreturn]] void refuse_replacement(std::string_view replacement, std::string_view why) {
  fail(ErrorCode::invalid_argument, "the replacement \"{}\" {}", replacement, why);
}

/// Reads the "{2}" at `at`, and leaves `at` on its last character.
const std::string& numbered_capture(std::string_view replacement, std::size_t& at, const Pattern::Captures& captures) {
  const char* const end = replacement.data() + replacement.size();
  std::size_t number = 0;
  const auto [stop, error] = std::from_chars(replacement.data() + at + 1, end, number);
  if (error != std::errc{} || stop == end || *stop != '}') {
    refuse_replacement(replacement, "has a \"{\" that does not start a number such as {1}");
  }
  if (number < 1 || number > captures.size()) {
    refuse_replacement(replacement, fmt::format("asks for wildcard {} of {}", number, captures.size()));
  }
  at = static_cast<std::size_t>(stop - replacement.data());
  return captures[number - 1].text;
}

}  // namespace

class Pattern::Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  std::vector<Token> tokens() {
    std::vector<Token> tokens;
    while (at_ < text_.size()) {
      if (take('[')) {
        tokens.push_back(set());
      } else if (take('{')) {
        tokens.push_back(choice());
      } else if (take('*') || take('?') || take('#')) {
        tokens.push_back({.wildcard = text_[at_ - 1]});
      } else {
        if (tokens.empty() || tokens.back().wildcard != 0) tokens.push_back({.texts = {""}});
        tokens.back().texts[0] += plain("ends in a backslash");
      }
    }
    return tokens;
  }

 private:
  [[noreturn]] void refuse(std::string_view why) const {
    fail(ErrorCode::invalid_argument, "the pattern \"{}\" {}", text_, why);
  }

  bool take(char wanted) {
    if (at_ == text_.size() || text_[at_] != wanted) return false;
    ++at_;
    return true;
  }

  char plain(std::string_view why_if_none) {
    take('\\');
    if (at_ == text_.size()) refuse(why_if_none);
    return text_[at_++];
  }

  int set_member() {
    const auto member = static_cast<unsigned char>(plain("has a \"[\" without its \"]\""));
    if (member > 127) refuse("has a character in [...] that is not ASCII: use {x,y}");
    return member;
  }

  Token set() {
    Token token{.wildcard = '[', .texts = {""}, .negated = take('!') || take('^')};
    do {
      const int first = set_member();
      const int last = !text_.substr(at_).starts_with("-]") && take('-') ? set_member() : first;
      if (last < first) refuse("has a range that runs backwards");
      for (int member = first; member <= last; ++member) token.texts[0] += static_cast<char>(member);
    } while (!take(']'));
    return token;
  }

  Token choice() {
    Token token{.wildcard = '{', .texts = {""}};
    while (!take('}')) {
      if (take('*') || take('?') || take('#') || take('[') || take('{')) refuse("has a wildcard inside {...}");
      if (take(',')) {
        token.texts.emplace_back();
      } else {
        token.texts.back() += plain("has a \"{\" without its \"}\"");
      }
    }
    return token;
  }

  std::string_view text_;
  std::size_t at_ = 0;
};

/// Backtracks, but tries each token at each position only once, so that no pattern takes exponential time.
class Pattern::Matcher {
 public:
  Matcher(const std::vector<Token>& tokens, std::string_view name)
      : tokens_(tokens), name_(name), tried_(tokens.size() * (name.size() + 1)) {}

  std::optional<Captures> captures() {
    if (!rest_matches(0, 0)) return std::nullopt;
    return Captures(last_first_.rbegin(), last_first_.rend());
  }

 private:
  bool rest_matches(std::size_t index, std::size_t at) {
    if (index == tokens_.size()) return at == name_.size();
    auto tried = tried_[index * (name_.size() + 1) + at];
    if (tried) return false;
    tried = true;
    const Token& token = tokens_[index];
    return any_end(token, at, [&](std::size_t end) {
      if (!rest_matches(index + 1, end)) return false;
      if (token.wildcard != 0) last_first_.push_back({token.wildcard, std::string(name_.substr(at, end - at))});
      return true;
    });
  }

  /// Offers `accept` each place where `token` could end, until it takes one.
  template <class Accept>
  [[nodiscard]] bool any_end(const Token& token, std::size_t at, const Accept& accept) const {
    switch (token.wildcard) {
      case '*':
        for (; at < name_.size(); at = character_end(name_, at)) {
          if (accept(at)) return true;
        }
        return accept(at);
      case '?':
        return at < name_.size() && accept(character_end(name_, at));
      case '[':
        return at < name_.size() && (token.texts[0].find(name_[at]) == std::string::npos) == token.negated &&
               accept(character_end(name_, at));
      case '#':
        if (!is_digit_at(name_, at) || (at > 0 && is_digit_at(name_, at - 1))) return false;
        while (is_digit_at(name_, at)) ++at;
        return accept(at);
      default:
        return std::ranges::any_of(token.texts, [&](const std::string& text) {
          return name_.substr(at).starts_with(text) && accept(at + text.size());
        });
    }
  }

  const std::vector<Token>& tokens_;
  std::string_view name_;
  std::vector<bool> tried_;
  Captures last_first_;
};

Pattern::Pattern(std::string_view text) : text_(text), tokens_(Parser(text).tokens()) {}

std::optional<Pattern::Captures> Pattern::match(std::string_view name) const {
  return Matcher(tokens_, name).captures();
}

std::optional<std::string> Pattern::rename(std::string_view name, std::string_view replacement) const {
  const auto captures = match(name);
  if (!captures) return std::nullopt;
  return substitute(replacement, *captures);
}

void Pattern::check_replacement(std::string_view replacement) const {
  Captures captures;
  for (const Token& token : tokens_) {
    if (token.wildcard != 0) captures.push_back({token.wildcard, ""});
  }
  static_cast<void>(substitute(replacement, captures));
}

std::string substitute(std::string_view replacement, const Pattern::Captures& captures) {
  std::string name;
  std::map<char, std::size_t> next_of_kind;
  for (std::size_t at = 0; at < replacement.size(); ++at) {
    const char c = replacement[at];
    if (c == '*' || c == '?' || c == '#') {
      std::size_t& next = next_of_kind[c];
      while (next < captures.size() && captures[next].wildcard != c) ++next;
      if (next == captures.size()) refuse_replacement(replacement, fmt::format("has more \"{}\" than its pattern", c));
      name += captures[next++].text;
    } else if (c == '{') {
      name += numbered_capture(replacement, at, captures);
    } else {
      if (c == '\\' && ++at == replacement.size()) refuse_replacement(replacement, "ends in a backslash");
      name += replacement[at];
    }
  }
  return name;
}

std::vector<Pattern> parse_patterns(std::span<const std::string> texts) {
  return {texts.begin(), texts.end()};
}

bool matches_any(std::span<const Pattern> patterns, std::string_view name) {
  return std::ranges::any_of(patterns, [&](const Pattern& pattern) { return pattern.matches(name); });
}

}  // namespace meshckpt::internal
