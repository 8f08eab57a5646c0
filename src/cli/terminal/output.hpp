#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "cli/terminal/json.hpp"
#include "meshckpt/metadata.hpp"

/// All that the command prints goes through here, so that no stored text reaches a terminal unescaped.
namespace meshckpt::internal::cli {

void print_line(std::string_view line);
void print_json(const Json& report);
/// To standard error, after "meshckpt: ".
void print_note(std::string_view note);
/// Throws if any output could not be written.
void flush_output();

/// Columns of text, two spaces apart.
class Table {
 public:
  /// `alignment` has an 'l' or an 'r' for each column.
  explicit Table(std::string alignment) : alignment_(std::move(alignment)) {}

  /// A row may have fewer cells than there are columns.
  void add(std::vector<std::string> cells);
  void print() const;

 private:
  std::string alignment_;
  std::vector<std::vector<std::string>> rows_;
};

/// "1 tensor", "2 tensors".
[[nodiscard]] std::string counted(std::int64_t count, std::string_view noun);
/// "2025-01-31T09:30:00Z".
[[nodiscard]] std::string utc_time(std::chrono::system_clock::time_point time);
/// "loss=0.25 tokens=1e+06".
[[nodiscard]] std::string format_metrics(const Metrics& metrics);
/// "float32[50257,768]".
[[nodiscard]] std::string format_type(const TensorInfo& info);
/// `text`, cut to fit on one line of a table.
[[nodiscard]] std::string abridged(std::string text);

}  // namespace meshckpt::internal::cli
