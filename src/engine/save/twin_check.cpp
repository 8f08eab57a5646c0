#include "engine/save/twin_check.hpp"

#include <set>

#include "base/text.hpp"
#include "engine/save/fingerprint.hpp"

namespace meshckpt::internal {
namespace {

/// A tensor and a piece of it.
using PieceKey = std::pair<std::uint32_t, std::uint32_t>;
/// By tensor, two ranks that differ.
using TwinDifferences = std::map<std::uint32_t, std::pair<int, int>>;

TwinDifferences find_differing_twins(MeshContext& mesh, const Plan& plan, const PiecesByTensor& pieces) {
  Channel& channel = mesh.channel();
  std::map<PieceKey, std::uint64_t> own;
  const auto incoming = channel.deliver("hash replicas", [&] {
    std::map<int, wire::Writer> claims;
    std::vector<View> views;
    for (const TwinCheck& check : plan.twin_checks) views.push_back(pieces[check.tensor][check.piece].view);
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
  return channel.merge_all("compare replicas", std::move(differences),
                           [](TwinDifferences& lower, TwinDifferences higher) { lower.merge(higher); });
}

std::string list_differing_twins(const Plan& plan, const TwinDifferences& differences) {
  constexpr int most_listed = 10;
  std::string text =
      "replicated data differs between ranks; if each rank has its own, use add_per_rank (in Python, PerRank)";
  int listed = 0;
  for (const auto& [tensor, ranks] : differences) {
    if (listed++ == most_listed) return text + fmt::format("\n  and {} more", differences.size() - most_listed);
    text += fmt::format("\n  {}  differs between rank {} and rank {}", printable(plan.tensors[tensor].name),
                        ranks.first, ranks.second);
  }
  return text;
}

}  // namespace

void check_twins(MeshContext& mesh, const Plan& plan, const PiecesByTensor& pieces, bool strict) {
  if (!plan.checks_twins) return;
  TwinDifferences differences = find_differing_twins(mesh, plan, pieces);
  if (differences.empty()) return;
  if (strict) {
    throw Error(ErrorCode::invalid_argument, list_differing_twins(plan, differences),
                plan.tensors[differences.begin()->first].name);
  }
  if (mesh.rank() != 0) return;
  std::set<std::string>& warned = mesh.kept().twins_warned_of;
  std::erase_if(differences, [&](const auto& entry) { return !warned.insert(plan.tensors[entry.first].name).second; });
  if (differences.empty()) return;
  const Phase paused = Phase::untimed(mesh.channel().watch());
  mesh.log().warning("saving one replica group's copy, though " + list_differing_twins(plan, differences));
}

}  // namespace meshckpt::internal
