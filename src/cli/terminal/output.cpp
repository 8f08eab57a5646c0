#include "cli/terminal/output.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <ctime>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "geometry/shape.hpp"

namespace meshckpt::internal::cli {
namespace {

/// One long cell should not push a column of all rows off the screen.
constexpr std::size_t widest_column = 80;

bool continues_character(char byte) {
  return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80;
}

std::size_t characters_in(std::string_view text) {
  return text.size() - std::ranges::count_if(text, continues_character);
}

void put_line(std::FILE* stream, std::string line) {
  line += '\n';
  (void)std::fwrite(line.data(), 1, line.size(), stream);  // flush_output finds a failure
}

}  // namespace

void print_line(std::string_view line) {
  put_line(stdout, printable(line));
}

void print_json(const Json& report) {
  put_line(stdout, report.text());
}

void print_note(std::string_view note) {
  put_line(stderr, "meshckpt: " + printable(note));
}

void flush_output() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) throw system_error(errno, "write", "standard output");
}

void Table::add(std::vector<std::string> cells) {
  for (std::string& cell : cells) cell = printable(cell);
  rows_.push_back(std::move(cells));
}

void Table::print() const {
  std::vector<std::size_t> widths(alignment_.size());
  for (const auto& row : rows_) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths.at(column) = std::max(widths.at(column), std::min(characters_in(row[column]), widest_column));
    }
  }
  for (const auto& row : rows_) {
    std::string line;
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - std::min(widths[column], characters_in(row[column])), ' ');
      line += alignment_[column] == 'r' ? padding + row[column] : row[column] + padding;
      line += "  ";
    }
    line.erase(line.find_last_not_of(' ') + 1);
    put_line(stdout, std::move(line));
  }
}

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string utc_time(std::chrono::system_clock::time_point time) {
  const std::time_t seconds = std::chrono::system_clock::to_time_t(time);
  std::tm parts{};
  gmtime_r(&seconds, &parts);
  std::array<char, 40> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%SZ", &parts)};
}

std::string format_metrics(const Metrics& metrics) {
  std::string text;
  for (const auto& [name, value] : metrics) text += fmt::format("{}{}={:.6g}", text.empty() ? "" : " ", name, value);
  return text;
}

std::string format_type(const TensorInfo& info) {
  return info.dtype_name + format_shape(info.shape);
}

std::string abridged(std::string text) {
  std::size_t end = widest_column;
  if (text.size() <= end) return text;
  while (end > 0 && continues_character(text[end])) --end;
  text.resize(end);
  return text + "...";
}

}  // namespace meshckpt::internal::cli
