#include "engine/save/twin_check.hpp"

#include <algorithm>
#include <random>
#include <set>

#include "base/text.hpp"
#include "engine/save/fingerprint.hpp"

namespace meshckpt::internal {
namespace {

/// A tensor and a piece of it.
using PieceKey = std::pair<std::uint32_t, std::uint32_t>;
/// By tensor, two ranks that differ.
using TwinDifferences = std::map<std::uint32_t, std::pair<int, int>>;

/// A few short runs of elements, evenly spread over the outermost dimension. Each turn takes others. It is one strided
/// view, so that it leaves a GPU in one copy.
View sample_of(const View& view, std::uint64_t turn) {
  constexpr std::int64_t most_runs = 8;
  constexpr std::int64_t run_bytes = 64;
  std::vector<std::size_t> long_dimensions;
  for (std::size_t d = 0; d < view.shape.size(); ++d) {
    if (view.shape[d] > 1) long_dimensions.push_back(d);
  }
  if (view.bytes() <= most_runs * run_bytes) return view;
  const std::size_t outer = long_dimensions.front();
  const std::size_t inner = long_dimensions.back();
  Dims room = view.shape;
  const std::int64_t runs = std::min(most_runs, room[outer]);
  const std::int64_t spacing = room[outer] /= runs;
  const std::int64_t run = std::min(run_bytes / static_cast<std::int64_t>(size_of(view.dtype)), room[inner]);
  room[inner] -= run - 1;

  View sample{view.data, view.dtype, Shape{runs, run}, Shape{spacing * view.strides[outer], view.strides[inner]},
              view.memory};
  std::minstd_rand random(turn);
  for (const std::size_t d : long_dimensions) {
    sample.data += static_cast<std::int64_t>(random()) % room[d] * view.strides[d];
  }
  return sample;
}

TwinDifferences find_differing_twins(MeshContext& mesh, const Plan& plan, const PiecesByTensor& pieces, bool strict) {
  Channel& channel = mesh.channel();
  const std::uint64_t turn = ++mesh.kept().twin_comparisons;
  std::map<PieceKey, std::uint64_t> own;
  const auto incoming = channel.deliver("hash replicas", [&] {
    std::map<int, wire::Writer> claims;
    std::vector<View> views;
    for (const TwinCheck& check : plan.twin_checks) {
      const View& view = pieces[check.tensor][check.piece].view;
      const bool is_whole = strict || plan.tensors[check.tensor].bytes() < small_tensor_bytes;
      views.push_back(is_whole ? view : sample_of(view, turn));
    }
    const std::vector<std::uint64_t> hashes = Fingerprinter(mesh).of_each(views);
    auto next_hash = hashes.begin();
    for (const TwinCheck& check : plan.twin_checks) {
      const std::uint64_t hash = own[{check.tensor, check.piece}] = *next_hash++;
      if (check.earlier_rank < 0) continue;
      claims[check.earlier_rank].put(std::pair(PieceKey(check.tensor, check.earlier_piece), hash));
    }
    std::map<int, wire::Message> outgoing;
    for (auto& [rank, writer] : claims) outgoing[rank] = writer.take();
    return outgoing;
  });

  TwinDifferences differences;
  for (const auto& [twin, message] : incoming) {
    for (wire::Reader reader(message); !reader.done();) {
      const auto [piece, hash] = reader.get<std::pair<PieceKey, std::uint64_t>>();
      if (own.at(piece) != hash) differences.try_emplace(piece.first, channel.rank(), twin);
    }
  }
  if (!channel.on_any_rank(!differences.empty())) return {};
  return channel.merge_all("compare replicas", std::move(differences),
                           [](TwinDifferences& lower, TwinDifferences higher) { lower.merge(higher); });
}

std::string list_differing_twins(const Plan& plan, const TwinDifferences& differences) {
  constexpr int most_listed = 10;
  std::string text =
      "replicated data differs between ranks; if they hold parts of one tensor, say how it is sharded, and if each "
      "rank has its own, give each another name or use add_per_rank (in Python, PerRank)";
  int listed = 0;
  for (const auto& [tensor, ranks] : differences) {
    if (listed++ == most_listed) return text + fmt::format("\n  and {} more", differences.size() - most_listed);
    text += fmt::format("\n  {}  differs between rank {} and rank {}", printable(plan.tensors[tensor].name),
                        ranks.first, ranks.second);
  }
  return text;
}

}  // namespace

bool check_twins(MeshContext& mesh, const Plan& plan, const PiecesByTensor& pieces, bool strict) {
  if (!plan.checks_twins) return true;
  const Phase phase(mesh.channel().watch(), "compare replicas");
  TwinDifferences differences = find_differing_twins(mesh, plan, pieces, strict);
  if (strict && !differences.empty()) {
    throw Error(ErrorCode::invalid_argument, list_differing_twins(plan, differences),
                plan.tensors[differences.begin()->first].name);
  }
  std::set<std::string>& known = mesh.kept().false_replicas;
  std::erase_if(differences, [&](const auto& entry) { return !known.insert(plan.tensors[entry.first].name).second; });
  if (differences.empty()) return true;
  const Phase paused = Phase::untimed(mesh.channel().watch());
  if (mesh.rank() == 0) {
    mesh.log().warning("saving one replica group's copy, though " + list_differing_twins(plan, differences));
  }
  return false;
}

}  // namespace meshckpt::internal
