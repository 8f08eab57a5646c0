#include "bench/planning/plan_report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/text.hpp"
#include "bench/planning/rehearsal.hpp"
#include "engine/save/save_settings.hpp"

namespace meshckpt::bench {
namespace {

using internal::format_bytes;

/// The busiest rank's bytes over the mean of its stage, in the stage where that is largest.
double worst_balance(const ParallelJob& job, const std::vector<std::int64_t>& bytes) {
  double worst = 0;
  for (auto stage = bytes.begin(); stage != bytes.end(); stage += job.stage_ranks()) {
    const auto end = stage + job.stage_ranks();
    const double mean = static_cast<double>(std::accumulate(stage, end, std::int64_t{0})) / job.stage_ranks();
    worst = std::max(worst, static_cast<double>(*std::max_element(stage, end)) / mean);
  }
  return worst;
}

nlohmann::json summarize(const ParallelJob& job, Rehearsal rehearsal) {
  std::vector<std::int64_t>& sizes = rehearsal.transfers;
  std::sort(sizes.begin(), sizes.end());
  nlohmann::json out = {
      {"seconds", rehearsal.total().seconds},
      {"memory_bytes", rehearsal.total().peak_bytes},
      {"message_bytes", rehearsal.most_message_bytes},
      {"planning_messages", rehearsal.most_planning_messages},
      {"exchange_messages", rehearsal.most_exchange_messages},
      {"file_calls", std::reduce(rehearsal.file_calls.begin(), rehearsal.file_calls.end())},
      {"most_file_calls", std::ranges::max(rehearsal.file_calls)},
      {"storage_bytes", std::accumulate(sizes.begin(), sizes.end(), std::int64_t{0})},
      {"exchanged_bytes", rehearsal.exchanged_bytes},
      {"transfers", sizes.size()},
      {"transfer_bytes", {{"least", sizes.front()}, {"median", sizes[sizes.size() / 2]}, {"most", sizes.back()}}},
      {"rounds", rehearsal.rounds},
      {"balance", worst_balance(job, rehearsal.storage_bytes)},
  };
  for (const auto& [name, cost] : rehearsal.phases) {
    out["phases"].push_back({{"name", name}, {"seconds", cost.seconds}, {"memory_bytes", cost.peak_bytes}});
  }
  return out;
}

std::string table_row(const std::string& call, const nlohmann::json& figures) {
  const nlohmann::json& sizes = figures["transfer_bytes"];
  const auto count = [&](const char* name) { return figures[name].get<std::int64_t>(); };
  return fmt::format("| {} | {:.3f} | {} | {} of {} | {} | {} | {} ({}) | {} | {} ({}–{}) | {:.3f} |\n", call,
                     figures["seconds"].get<double>(), format_bytes(figures["memory_bytes"]),
                     count("planning_messages"), format_bytes(figures["message_bytes"]),
                     format_bytes(figures["exchanged_bytes"]), count("exchange_messages"), count("file_calls"),
                     count("most_file_calls"), count("transfers"), format_bytes(sizes["median"]),
                     format_bytes(sizes["least"]), format_bytes(sizes["most"]), figures["balance"].get<double>());
}

std::string phase_line(const std::string& call, const nlohmann::json& figures) {
  std::string text = "- " + call + ":";
  for (const nlohmann::json& phase : figures["phases"]) {
    text += fmt::format(" {} {:.3f} s and {},", phase["name"].get<std::string>(), phase["seconds"].get<double>(),
                        format_bytes(phase["memory_bytes"]));
  }
  text.back() = '\n';
  return text;
}

std::string markdown_of(const nlohmann::json& report) {
  std::string text = fmt::format(
      "`{}` on {} ranks (tensor × pipeline × data): {} tensors, {} in {} files. Communication is not timed.\n\n"
      "| | Planning, s | Memory | Planning messages | Exchanged | Exchange messages | File calls (busiest rank) | "
      "Transfers | Median size | Balance |\n"
      "|---|---|---|---|---|---|---|---|---|---|\n",
      report["model"].get<std::string>(), report["mesh"].get<std::string>(), report["tensors"].get<std::int64_t>(),
      format_bytes(report["bytes"]), report["files"].get<std::int64_t>());
  std::string phases = "\nBy phase, on the worst rank:\n\n";
  for (const char* call : {"save", "restore"}) {
    if (!report.contains(call)) continue;
    text += table_row(call, report[call]);
    phases += phase_line(call, report[call]);
  }
  return text + phases;
}

}  // namespace

PlanReport report_planning(const Options& options, const PlanOptions& mesh) {
  internal::check_save_options({.storage = options.storage});
  StorageOptions storage = options.storage;
  storage.alignment = std::max(storage.alignment, StorageOptions().alignment);
  const ParallelJob job(options.model, mesh);
  Rehearsal save;
  const Settled settled = settle_layout(job, storage, save);
  std::int64_t bytes = 0;
  for (const internal::CatalogTensor& tensor : settled.catalog) bytes += tensor.stored_bytes();
  nlohmann::json report = {
      {"model", options.model.name},       {"ranks", job.ranks()}, {"mesh", job.mesh_text()},
      {"tensors", settled.catalog.size()}, {"bytes", bytes},       {"files", settled.layout.files.size()}};
  if (options.measures("save")) {
    report["save"] = summarize(job, rehearse_save(job, settled, storage, mesh.sampled_ranks, std::move(save)));
  }
  if (options.measures("restore")) {
    report["restore"] = summarize(job, rehearse_restore(job, settled, storage, mesh.sampled_ranks));
  }
  return {report.dump(2) + "\n", markdown_of(report)};
}

}  // namespace meshckpt::bench
