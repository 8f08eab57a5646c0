#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <set>

#include "base/text.hpp"
#include "bench/io/results.hpp"
#include "bench/meters/world.hpp"

namespace meshckpt::bench {
namespace {

struct Column {
  std::string title;
  /// The column is shown if this figure and the baseline, if it names one, were measured.
  std::string figure;
  std::function<std::string(const Samples&)> text;
  std::string baseline = {};
};

std::string with_spread(const std::vector<double>& values) {
  const auto [least, most] = std::minmax_element(values.begin(), values.end());
  if (values.size() == 1) return fmt::format("{:#.3g}", *least);
  return fmt::format("{:#.3g} ({:#.3g}–{:#.3g})", median(values), *least, *most);
}

Column seconds_column(const std::string& title, const std::string& figure) {
  return {title + ", s", figure, [=](const Samples& all) { return with_spread(all.at(figure)); }};
}

Column ratio_column(const std::string& title, const std::string& figure, const std::string& baseline) {
  const auto text = [=](const Samples& all) {
    return fmt::format("{:#.3g}", median(all.at(figure)) / median(all.at(baseline)));
  };
  return {title, figure, text, baseline};
}

Column largest_column(const std::string& title, const std::string& figure, double unit) {
  const auto text = [=](const Samples& all) {
    return fmt::format("{:.1f}", *std::max_element(all.at(figure).begin(), all.at(figure).end()) / unit);
  };
  return {title, figure, text};
}

/// One row for each different label. Empty if none of the columns was measured.
std::string table_of(const Results& results, const std::string& heading,
                     const std::function<std::string(const Case&)>& label, std::vector<Column> columns) {
  const Samples first = figures_of(results, results.cases.front());
  std::erase_if(columns, [&](const Column& column) {
    return !first.contains(column.figure) || (!column.baseline.empty() && !first.contains(column.baseline));
  });
  if (columns.empty()) return "";
  std::string text = "\n| " + heading + " |";
  for (const Column& column : columns) text += " " + column.title + " |";
  text += "\n|---|";
  for (std::size_t column = 0; column < columns.size(); ++column) text += "---|";
  std::set<std::string> shown;
  for (const Case& one : results.cases) {
    if (!shown.insert(label(one)).second) continue;
    text += "\n| " + label(one) + " |";
    for (const Column& column : columns) text += " " + column.text(figures_of(results, one)) + " |";
  }
  return text + "\n";
}

std::string raw_table(const Results& results) {
  if (results.raw_writes.empty()) return "";
  std::string text = "\n| Raw | Write, s | Read, s | Direct read, s |\n|---|---|---|---|\n";
  for (const auto& [way, writes] : results.raw_writes) {
    text += "| " + way + " | " + with_spread(writes) + " |";
    for (const Samples* reads : {&results.raw_reads, &results.raw_direct_reads}) {
      text += reads->contains(way) ? " " + with_spread(reads->at(way)) + " |" : " |";
    }
    text += "\n";
  }
  return text;
}

std::string left_out_lines(const Results& results) {
  std::string text;
  for (const auto& [way, reason] : results.raw_left_out) text += fmt::format("- `{}` is left out: {}.\n", way, reason);
  return text.empty() ? "" : "\n" + text;
}

std::string case_label(const Case& one) {
  const bool was_chosen = one.writer == "automatic" && !one.writer_that_ran.empty();
  return fmt::format("{} → {}, {}{}", one.save_layout, one.restore_layout, one.writer,
                     was_chosen ? " (" + one.writer_that_ran + ")" : "");
}

std::string phase_lines(const Results& results) {
  std::string text;
  for (const Case& one : results.cases) {
    for (const auto& [call, phases] : one.phases) {
      text += fmt::format("- {}, {}:", case_label(one), call);
      for (const auto& [phase, seconds] : phases) text += fmt::format(" {} {:.3f},", phase, median(seconds));
      text.back() = '\n';
    }
  }
  return text.empty() ? "" : "\nSeconds by phase, on the slowest rank:\n\n" + text;
}

}  // namespace

std::string results_markdown(const Options& options, const Model& model, const Results& results) {
  const auto layout = [](const Case& one) { return one.save_layout; };
  const auto layouts = [](const Case& one) { return one.save_layout + " → " + one.restore_layout; };
  const double mebibyte = 1 << 20;
  std::string text =
      fmt::format("`{}`: {} tensors, {}, {} ranks on {}, {} {}, thread level {}. Medians of {} (least–most).{}\n",
                  options.model.name, model.size(), internal::format_bytes(total_bytes(model)), world_size(),
                  options.device, results.nodes, results.nodes == 1 ? "node" : "nodes", options.thread_level,
                  options.repeats, results.cold ? "" : " Reads were not cold.");
  text += raw_table(results) + left_out_lines(results);
  text += table_of(results, "Layouts, writer", case_label,
                   {seconds_column("Save", "save"), ratio_column("÷ raw write", "save", "raw_write"),
                    seconds_column("Restore", "restore"), ratio_column("÷ raw read", "restore", "raw_read"),
                    ratio_column("÷ direct read", "restore", "raw_read_direct"),
                    largest_column("Memory to save, MiB", "save_memory_bytes", mebibyte),
                    largest_column("To restore, MiB", "restore_memory_bytes", mebibyte),
                    seconds_column("First save", "first_save")});
  text += table_of(results, "Plain HDF5", layouts,
                   {seconds_column("Save", "hdf5_save"), seconds_column("Restore", "hdf5_restore")});
  text += table_of(
      results, "Layout", layout,
      {seconds_column("memcpy", "memcpy"), seconds_column("Stall", "stall"),
       ratio_column("÷ memcpy", "stall", "memcpy"), seconds_column("Durable after", "durable"),
       seconds_column("Stall, borrowing", "stall_borrowed"), ratio_column("÷ memcpy", "stall_borrowed", "memcpy"),
       seconds_column("Durable after", "durable_borrowed"), seconds_column("First stall", "first_stall")});
  text += table_of(results, "Layout", layout,
                   {seconds_column("Nothing frozen", "unfrozen_save"), seconds_column("99% frozen", "frozen_save"),
                    ratio_column("Times faster", "unfrozen_save", "frozen_save"),
                    largest_column("Bytes written, %", "frozen_written_share", 0.01)});
  if (results.common.contains("idle_call")) {
    std::vector<double> microseconds = results.common.at("idle_call");
    for (double& value : microseconds) value *= 1e6;
    text += fmt::format("\nA call that does not save: {} µs.\n", with_spread(microseconds));
  }
  return text + phase_lines(results);
}

}  // namespace meshckpt::bench
