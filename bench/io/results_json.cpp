#include <algorithm>
#include <nlohmann/json.hpp>

#include "bench/io/results.hpp"
#include "bench/meters/world.hpp"

namespace meshckpt::bench {
namespace {

using Json = nlohmann::json;

void add_fastest(Samples& figures, const std::string& name, const Samples& ways) {
  if (!ways.empty()) figures[name] = ways.at(fastest_of(ways));
}

Json medians_of(const Samples& samples) {
  Json medians = Json::object();
  for (const auto& [name, values] : samples) medians[name] = median(values);
  return medians;
}

Json json_of(const Results& results, const Case& one) {
  const Samples figures = figures_of(results, one);
  Json out = medians_of(figures);
  out["save_layout"] = one.save_layout;
  out["restore_layout"] = one.restore_layout;
  out["writer"] = one.writer;
  out["writer_that_ran"] = one.writer_that_ran;
  out["samples"] = figures;
  for (const auto& [name, values] : figures) {
    const auto [least, most] = std::minmax_element(values.begin(), values.end());
    out["spread"][name] = {*least, *most};
  }
  for (const auto& [call, phases] : one.phases) out["phases"][call] = medians_of(phases);
  return out;
}

}  // namespace

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

std::string fastest_of(const Samples& ways) {
  const auto is_faster = [](const auto& a, const auto& b) { return median(a.second) < median(b.second); };
  return std::min_element(ways.begin(), ways.end(), is_faster)->first;
}

Samples figures_of(const Results& results, const Case& one) {
  Samples figures = one.samples;
  figures.insert(results.common.begin(), results.common.end());
  add_fastest(figures, "raw_write", results.raw_writes);
  add_fastest(figures, "raw_read", results.raw_reads);
  add_fastest(figures, "raw_read_direct", results.raw_direct_reads);
  Samples reads;
  for (const char* name : {"raw_read", "raw_read_direct"}) {
    if (figures.contains(name)) reads[name] = figures.at(name);
  }
  add_fastest(figures, "raw_read_best", reads);
  return figures;
}

std::string results_json(const Options& options, const Model& model, const Results& results) {
  Json out = Json::object();
  if (results.cases.size() == 1) {
    out = json_of(results, results.cases.front());
  } else {
    for (const Case& one : results.cases) out["cases"].push_back(json_of(results, one));
  }
  out["model"] = options.model.name;
  out["tensors"] = model.size();
  out["bytes"] = total_bytes(model);
  out["ranks"] = world_size();
  out["nodes"] = results.nodes;
  out["repeats"] = options.repeats;
  out["device"] = options.device;
  out["thread_level"] = options.thread_level;
  out["cold"] = results.cold;
  out["raw_write_samples"] = results.raw_writes;
  out["raw_read_samples"] = results.raw_reads;
  out["raw_read_direct_samples"] = results.raw_direct_reads;
  if (!results.raw_writes.empty()) out["raw_write_way"] = fastest_of(results.raw_writes);
  out["raw_left_out"] = results.raw_left_out;
  return out.dump(2) + "\n";
}

std::string model_json(const Model& model) {
  Json tensors = Json::array();
  for (const ModelTensor& tensor : model) {
    Json& out = tensors.emplace_back();
    out["name"] = tensor.name;
    out["shape"] = tensor.shape;
    for (const char* layout : {"fsdp", "tp", "dp"}) {
      const auto dimension = tensor.split_dimension(layout);
      out["split"][layout] = dimension ? Json(*dimension) : Json();
    }
  }
  return tensors.dump() + "\n";
}

}  // namespace meshckpt::bench
