#include <algorithm>
#include <set>

#include "base/numbers.hpp"
#include "harness/harness.hpp"
#include "plan/duties.hpp"
#include "plan/twin_tree.hpp"
#include "planned_job.hpp"

namespace meshckpt::test {
namespace {

using namespace internal;

/// 64 tensors of 32 MiB that all ranks hold parts of.
struct LaidOut {
  LaidOut(int ranks, const CrewRules& rules) : nodes(hosts_of(8, ranks)) {
    Catalog catalog;
    for (int tensor = 10; tensor < 74; ++tensor) {
      catalog.push_back({std::to_string(tensor), DType::uint8, DType::uint8, {32 * mib}, false, {}, RankSet(0, ranks)});
    }
    layout = lay_out_files(catalog, ranks, {}, plan, [&](const RankSet& group, std::int64_t bytes) {
      return choose_spread(group, bytes, nodes, rules);
    });
  }

  std::vector<int> nodes;
  Plan plan;
  FileLayout layout;
};

TEST(Crews, OfHostsThatAreRivalsShareNoFileAndEachMakeTheirOwn) {
  const CrewRules rules{.may_add_files = true, .rivals = Rivals::hosts};
  const LaidOut job(32, rules);
  ASSERT_EQ(job.layout.files.size(), 4U);
  std::multiset<std::uint32_t> made;
  for (int rank = 0; rank < 32; ++rank) {
    const std::vector<OwnCrew> crews = crews_of(rank, job.layout, job.nodes, rules);
    ASSERT_EQ(crews.size(), 1U);
    EXPECT_EQ(crews[0].files, std::vector{static_cast<std::uint32_t>(rank / 8)});
    EXPECT_EQ(crews[0].members, crews[0].on_this_host);
    for (const std::uint32_t file : files_made_by(rank, crews)) made.insert(file);
  }
  EXPECT_EQ(made, (std::multiset<std::uint32_t>{0, 1, 2, 3}));
  Delegates delegates(job.layout, job.nodes, rules);
  for (const Unit& unit : job.plan.units) {
    for (const int delegate : delegates(unit)) EXPECT_EQ(delegate / 8, static_cast<int>(unit.file));
  }
  for (const FileLayout::File& file : job.layout.files) EXPECT_EQ(file.start, 0);
}

TEST(Crews, StayWithinTheLimitOfAFileWhetherOrNotFilesMayBeAdded) {
  for (const bool may_add_files : {true, false}) {
    const CrewRules rules{.may_add_files = may_add_files, .most_per_file = 256};
    const LaidOut job(2048, rules);
    EXPECT_EQ(job.layout.files.size(), may_add_files ? 8U : 1U);
    for (const FileLayout::File& file : job.layout.files) {
      EXPECT_EQ(members_of(RankSet(0, 2048), file.crew, job.nodes, rules).size(), 256U);
    }
  }
}

TEST(Crews, GetNoFilesOfTheirOwnForAFewBytes) {
  const CrewRules rules{.may_add_files = true, .rivals = Rivals::hosts};
  EXPECT_EQ(choose_spread(RankSet(0, 32), 20 * mib, hosts_of(8, 32), rules).files, 1);
}

void expect_a_good_tree(const std::vector<int>& twins, int owner, std::size_t turn, std::span<const int> nodes) {
  const TwinTree tree(twins, nodes);
  std::map<int, TwinRoute> by_rank = {{owner, {.hops = -1, .relays = tree.receivers_from(owner, turn)}}};
  std::set<int> hosts = {nodes[owner]};
  for (const int twin : twins) {
    if (twin != owner) by_rank[twin] = tree.route_to(twin, owner, turn);
    hosts.insert(nodes[twin]);
  }
  std::size_t sends = 0;
  std::size_t crossings = 0;
  for (const auto& [rank, route] : by_rank) {
    sends += route.relays.size();
    EXPECT_LE(route.relays.size(), 9U);
    if (rank == owner) continue;
    crossings += nodes[rank] != nodes[route.from] ? 1 : 0;
    EXPECT_EQ(route.hops, by_rank.at(route.from).hops + 1);
    EXPECT_EQ(std::ranges::count(by_rank.at(route.from).relays, rank), 1);
  }
  EXPECT_EQ(sends, by_rank.size() - 1);
  EXPECT_EQ(crossings, hosts.size() - 1);
}

TEST(TwinTree, EntersEachHostOnceAndSpreadsTheSending) {
  const std::vector<int> nodes = hosts_of(8, 512);
  for (const int step : {1, 3, 8, 20, 300}) {
    std::vector<int> twins;
    for (int rank = 0; rank < 512; rank += step) twins.push_back(rank);
    for (const int owner : {0, 77, 120, 511}) {
      for (const std::size_t turn : {0, 1, 1000}) expect_a_good_tree(twins, owner, turn, nodes);
    }
  }
}

}  // namespace
}  // namespace meshckpt::test
