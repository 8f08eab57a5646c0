#include <algorithm>
#include <map>
#include <tuple>

#include "harness/harness.hpp"
#include "plan/crews.hpp"
#include "plan/rounds.hpp"
#include "planned_job.hpp"

namespace meshckpt::test {
namespace {

using namespace internal;

/// 64 MiB of float32.
Shape square() {
  return {4096, 4096};
}

PlannedJob square_on_4x2(const std::string& layout) {
  PlannedJob job({{"data", 4}, {"model", 2}}, 8);
  job.add(square(), layout);
  return job;
}

TEST(Planner, RowShardsAreWrittenWhereTheyAre) {
  for (const Plan& plan : square_on_4x2("data+model").plan(usual_rules(Direction::gather))) {
    EXPECT_EQ(owned_bytes(plan), 8 * mib);
    EXPECT_EQ(bytes_with_other_owners(plan), 0);
  }
}

TEST(Planner, EveryReplicaGroupHelpsAndGathersOnlyWithinItself) {
  const std::vector<Plan> plans = square_on_4x2("-, model").plan(usual_rules(Direction::gather));
  for (int rank = 0; rank < 8; ++rank) {
    EXPECT_EQ(owned_bytes(plans[rank]), 8 * mib);
    EXPECT_EQ(bytes_with_other_owners(plans[rank]), 4 * mib);
    for (const Round& round : plans[rank].rounds) {
      for (const Link& link : round.holders) EXPECT_EQ(link.peer / 2, rank / 2);
    }
  }
}

TEST(Planner, TensorsOfOneChunkEachAreSpreadOverTheTwins) {
  PlannedJob job({{"data", 4}}, 4);
  for (int layer = 0; layer < 40; ++layer) {
    job.add({512, 1024}, "");
    job.add({25, 1024}, "");
  }
  const std::int64_t mean = 40 * (512 + 25) * 4096 / 4;
  for (const Plan& plan : job.plan(usual_rules(Direction::gather))) EXPECT_LE(owned_bytes(plan), mean * 12 / 10);
}

TEST(Planner, ARankThatGivesToEveryOwnerStaysWithinItsBuffers) {
  constexpr int ranks = 33;
  std::vector<std::vector<Box>> boxes = {{Box{{0, 0}, {32 * 2048, 400}}}};
  for (std::int64_t part = 0; part < ranks - 1; ++part) boxes.push_back({Box{{part * 2048, 400}, {2048, 624}}});
  PlannedJob job({{"x", ranks}}, ranks);
  job.add({32 * 2048, 1024}, boxes);
  const Plan first = job.plan(usual_rules(Direction::gather)).front();
  EXPECT_GT(bytes_with_other_owners(first), 2 * chunks_in_flight * 8 * mib);
  for (const Round& round : first.rounds) {
    std::int64_t bytes = 0;
    for (const Link& link : round.owners) bytes += link.bytes;
    EXPECT_LE(bytes, chunks_in_flight * 8 * mib);
  }
}

TEST(Planner, ARestoreReadsOnlyTheBlocksThatAreWantedAndEachOnce) {
  PlannedJob job({{"x", 3}}, 3);
  job.add(square(), {{Box{{0, 0}, {1, 1}}}, {Box{{0, 5}, {65, 1}}}, {Box{{4095, 0}, {1, 9}}}});
  std::vector<std::int64_t> blocks;
  for (const Plan& plan : job.plan(usual_rules(Direction::scatter))) {
    for (const Round& round : plan.rounds) {
      for (const Span& span : round.spans) {
        for (std::int64_t at = span.begin; at < span.end; at += mib) blocks.push_back(at / mib);
      }
    }
  }
  std::sort(blocks.begin(), blocks.end());
  EXPECT_EQ(blocks, (std::vector<std::int64_t>{0, 1, 63}));
}

TEST(Planner, TwinsGetOneMessagePackedOnce) {
  const Plan first = square_on_4x2("-, model").plan(usual_rules(Direction::scatter)).front();
  const auto owning =
      std::find_if(first.rounds.begin(), first.rounds.end(), [](const Round& s) { return s.chunk_bytes > 0; });
  ASSERT_NE(owning, first.rounds.end());
  EXPECT_EQ(owning->holders.size(), 5U);  // the other two get it from a twin
  EXPECT_EQ(std::count_if(owning->holders.begin(), owning->holders.end(), [](const Link& l) { return !l.same_as; }), 2);
}

void expect_hundreds_of_twins_get_all_that_they_want(bool for_nccl) {
  PlannedJob job({{"data", 150}, {"model", 2}}, 300);
  job.add(square(), "-, model");
  job.add(square(), "model");
  job.add({10}, "");
  const std::vector<int> nodes = hosts_of(7, 300);
  PlanRules rules = usual_rules(Direction::scatter);
  rules.nodes = nodes;
  rules.may_use_nccl = for_nccl;
  const std::vector<Plan> plans = job.plan(rules);

  // By unit, round, sender, receiver and hops: the sizes, in the order in which MPI matches them.
  using Messages = std::map<std::tuple<std::uint32_t, std::uint32_t, int, int, int>, std::vector<std::int64_t>>;
  Messages sent;
  Messages received;
  for (int rank = 0; rank < 300; ++rank) {
    std::int64_t bytes = 0;
    for (const Round& round : plans[rank].rounds) {
      for (const Fragment& fragment : round.own) bytes += fragment.bytes;
      for (const Link& link : round.holders) sent[{round.unit, round.number, rank, link.peer, 0}].push_back(link.bytes);
      std::int64_t arriving = 0;
      for (const Link& link : round.owners) {
        arriving += link.bytes;
        received[{round.unit, round.number, link.peer, rank, link.hops}].push_back(link.bytes);
        for (const int twin : link.relays)
          sent[{round.unit, round.number, rank, twin, link.hops + 1}].push_back(link.bytes);
      }
      EXPECT_LE(arriving, chunks_in_flight * rules.chunk_bytes);
      bytes += arriving;
    }
    EXPECT_EQ(bytes, 64 * mib + 40) << "rank " << rank;
  }
  EXPECT_TRUE(sent == received);
}

TEST(Planner, HundredsOfTwinsEachGetAllThatTheyWantFromARankThatSendsIt) {
  expect_hundreds_of_twins_get_all_that_they_want(false);
  expect_hundreds_of_twins_get_all_that_they_want(true);
}

TEST(Planner, ARestoreForNcclGivesEachRankFewPeersHoweverManyTwinsItHas) {
  for (const auto& axes : {std::vector<Axis>{{"data", 128}, {"model", 8}}, {{"model", 8}, {"data", 128}}}) {
    PlannedJob job(axes, 1024);
    for (int layer = 0; layer < 4; ++layer) {
      for (const char* layout : {"-, model", "model", ""}) job.add(square(), layout);
    }
    job.add({10}, "");
    const std::vector<int> nodes = hosts_of(8, 1024);
    PlanRules rules = usual_rules(Direction::scatter);
    rules.nodes = nodes;
    rules.may_use_nccl = true;
    for (const Plan& plan : job.plan(rules)) {
      std::set<int> peers;
      for (const Round& round : plan.rounds) round.add_peers(peers);
      ASSERT_LE(std::ssize(peers), DeviceOptions().max_nccl_peers);
    }
  }
}

TEST(Planner, GroupsThatReadForThemselvesEachReadAll) {
  PlanRules rules = usual_rules(Direction::scatter);
  rules.plan_per_group = true;
  for (const Plan& plan : square_on_4x2("model").plan(rules)) {
    EXPECT_EQ(owned_bytes(plan), 32 * mib);
    EXPECT_EQ(bytes_with_other_owners(plan), 0);
  }
}

TEST(Planner, OnlyTheChosenWritersOfANodeOwnChunks) {
  const std::vector<int> nodes = {0, 0, 0, 0, 4, 4, 4, 4};
  const std::vector<int> delegates =
      delegates_among(members_of(RankSet(0, 8), {}, nodes, {.most_per_node = 2}), RankSet(0, 8), nodes);
  EXPECT_EQ(delegates, (std::vector<int>{0, 0, 2, 2, 4, 4, 6, 6}));
  PlanRules rules = usual_rules(Direction::gather);
  rules.delegates = [&](const Unit&) { return std::span(delegates); };
  const std::vector<Plan> plans = square_on_4x2("data+model").plan(rules);
  for (int rank = 0; rank < 8; ++rank) EXPECT_EQ(owned_bytes(plans[rank]), rank % 2 == 0 ? 16 * mib : 0);
}

TEST(Planner, AFalseReplicaIsComparedAndComesFromOneGroup) {
  PlannedJob job({{"data", 2}}, 2);
  job.add({8192}, "");
  const std::set<std::string> differing = {job.plan(usual_rules(Direction::gather))[0].tensors[0].name};
  const std::vector<Plan> plans =
      job.plan({.granule_bytes = 4 * kib, .chunk_bytes = 4 * kib, .false_replicas = &differing});
  EXPECT_EQ(plans[1].twin_checks.size(), 1U);
  EXPECT_EQ(owned_bytes(plans[1]), 16 * kib);
  EXPECT_EQ(bytes_with_other_owners(plans[0]), 16 * kib);
  EXPECT_EQ(bytes_with_other_owners(plans[1]), 0);
}

TEST(Planner, WritersStartInDifferentFilesButMeetInOneOrder) {
  Plan plan;
  for (std::uint32_t unit = 0; unit < 6; ++unit) {
    plan.units.push_back({.file = unit / 2});
    plan.rounds.emplace_back().unit = unit;
  }
  plan.rounds[1].owners.emplace_back();
  plan.rounds[4].holders.emplace_back();
  const auto units_of = [&](std::size_t writer) {
    std::vector<const Round*> rounds;
    for (const Round& round : plan.rounds) rounds.push_back(&round);
    stagger_files(plan, rounds, writer);
    std::string units;
    for (const Round* round : rounds) units += std::to_string(round->unit);
    return units;
  };
  EXPECT_EQ(units_of(0), "012345");
  EXPECT_EQ(units_of(1), "213540");
  EXPECT_EQ(units_of(2), "510243");
  EXPECT_EQ(units_of(3), "012345");
}

TEST(Planner, TinyTensorsMoveTogether) {
  PlannedJob job({{"model", 2}}, 2);
  for (int tensor = 0; tensor < 500; ++tensor) job.add({32, 32}, "-, model");
  const std::vector<Plan> plans = job.plan(usual_rules(Direction::gather));
  ASSERT_EQ(plans[0].rounds.size(), 1U);
  EXPECT_EQ(plans[0].rounds[0].spans.size(), 500U);
  ASSERT_EQ(plans[1].rounds.size(), 1U);
  EXPECT_EQ(plans[1].rounds[0].owners.size(), 1U);
}

}  // namespace
}  // namespace meshckpt::test
