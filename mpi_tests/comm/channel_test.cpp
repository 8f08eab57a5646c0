#include <numeric>
#include <thread>

#include "comm/mesh_context.hpp"
#include "harness/harness.hpp"

namespace meshckpt::test {
namespace {

using namespace internal;
using namespace std::chrono_literals;

class ChannelTest : public ::testing::Test {
 protected:
  Channel& channel() { return MeshContext::of(mesh_).channel(); }

 private:
  Mesh mesh_ = mesh_of(MPI_COMM_WORLD, {{"x", -1}});
};

TEST_F(ChannelTest, AllThrowTheErrorOfTheLowestRankThatFailedAndCanGoOn) {
  const int first_failing = ranks() / 2;
  const auto fail_on_upper_half = [&] {
    if (rank() >= first_failing) throw Error(ErrorCode::no_space, "full at " + std::to_string(rank()), "file");
  };
  const std::string expected = fmt::format("file: full at {0} (on rank {0})", first_failing);
  EXPECT_TRUE(
      fails_everywhere(ErrorCode::no_space, [&] { channel().together("work", fail_on_upper_half); }, {expected}));
  EXPECT_EQ(channel().from_root("next", [] { return std::string("from rank 0"); }), "from rank 0");
}

TEST_F(ChannelTest, AnErrorOfAnyLengthAndAnyBytesReachesAllRanksWhole) {
  for (const std::size_t bytes : {1, 7, 8, 9, 100'003}) {
    std::string cause(bytes, '\xff');
    for (std::size_t at = 0; at < bytes; at += 3) cause[at] = static_cast<char>(at * 37);
    try {
      channel().agree("work", rank() == ranks() - 1 ? std::optional(Error(ErrorCode::io, cause)) : std::nullopt);
      ADD_FAILURE() << "nothing was thrown";
    } catch (const Error& error) {
      EXPECT_EQ(error.cause(), Error(ErrorCode::io, cause).cause());
    }
  }
}

TEST_F(ChannelTest, OpenVotesGiveTheirMinimaInTheOrderOfCasting) {
  BallotBox box(channel().group());
  for (const std::int64_t base : {10, -10}) box.cast({base + rank(), ~(base + rank())});
  channel().wait_until([&] { return box.has_all_results(); });
  for (const std::int64_t base : {10, -10}) EXPECT_EQ(box.take_result(), (Ballot{base, ~(base + ranks() - 1)}));
  EXPECT_EQ(box.open(), 0U);
}

TEST_F(ChannelTest, MergesInTheOrderOfTheRanks) {
  const auto append = [](std::vector<int>& lower, const std::vector<int>& higher) {
    lower.insert(lower.end(), higher.begin(), higher.end());
  };
  std::vector<int> expected(ranks());
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(channel().merge_all("merge", std::vector{rank()}, append), expected);
}

TEST_F(ChannelTest, DeliversEachMessageToItsRankAlone) {
  const auto incoming = channel().deliver("deliver", [] {
    std::map<int, wire::Message> outgoing;
    for (int to = rank(); to < ranks(); ++to) outgoing[to] = wire::encode(100 * rank() + to);
    return outgoing;
  });
  EXPECT_EQ(std::ssize(incoming), rank() + 1);
  for (const auto& [from, message] : incoming) EXPECT_EQ(wire::decode<int>(message), 100 * from + rank());
}

TEST_F(ChannelTest, DeliveriesInARowDoNotMix) {
  for (int round = 0; round < 200; ++round) {
    // One sender a round, so that the others leave early and run ahead.
    const int sender = round % ranks();
    const int receiver = round / ranks() % ranks();
    const auto incoming = channel().deliver("deliver", [&] {
      return rank() == sender ? std::map{std::pair(receiver, wire::Message(round + 1))}
                              : std::map<int, wire::Message>{};
    });
    EXPECT_EQ(incoming.size(), rank() == receiver ? 1U : 0U);
    for (const auto& [from, message] : incoming) EXPECT_TRUE(from == sender && std::ssize(message) == round + 1);
  }
}

TEST_F(ChannelTest, AFailedDeliveryFailsOnAllAndLeavesNothingForTheNext) {
  const auto send_unless_last = [] {
    if (rank() == ranks() - 1) throw Error(ErrorCode::io, "no mail");
    return std::map{std::pair(ranks() - 1, wire::encode(rank()))};
  };
  EXPECT_TRUE(fails_everywhere(ErrorCode::io, [&] { (void)channel().deliver("bad", send_unless_last); }, {"no mail"}));
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(channel().deliver("next", [] { return std::map<int, wire::Message>{}; }).empty());
  }
}

TEST(Deadline, DoesNotEndAJobWhileAnyRankMakesProgress) {
  const Mesh mesh = mesh_of(MPI_COMM_WORLD, {{"x", -1}}, {.deadline = 1500ms});
  Channel& channel = MeshContext::of(mesh).channel();
  const Clock::time_point began = Clock::now();
  channel.together("slow work", [&] {
    while (rank() == ranks() - 1 && Clock::now() - began < 2500ms) {
      std::this_thread::sleep_for(10ms);
      channel.note_progress();
    }
  });
  EXPECT_GT(Clock::now() - began, 1500ms);
}

TEST(Deadline, AVoteThatIsStillOutOutlivesItsMesh) {
  std::optional<Mesh> mesh = mesh_of(MPI_COMM_WORLD, {{"x", -1}}, {.deadline = 800ms});
  std::this_thread::sleep_for(120ms);
  const auto vote_and_leave = [&] {
    MeshContext::of(*mesh).channel().note_progress();
    mesh.reset();
  };
  if (rank() == 0) vote_and_leave();
  // These take the memory that the mesh has freed.
  std::vector<std::string> heap;
  for (std::size_t size = 16; size < 1024; size += 8) heap.insert(heap.end(), 8, std::string(size, 'x'));
  barrier();
  if (rank() != 0) vote_and_leave();
  for (int round = 0; round < 20; ++round) barrier();
  for (const std::string& text : heap) ASSERT_EQ(text.find_first_not_of('x'), std::string::npos);
}

TEST(Deadline, DoesNotCountTheCallersOwnCode) {
  Watchdog watchdog(300ms, rank());
  Watchdog::Watch watch(watchdog);
  const Phase phase(watch, "outer");
  const int result = run_callback(watch, "callback", [] {
    std::this_thread::sleep_for(500ms);
    return 7;
  });
  EXPECT_EQ(result, 7);
  EXPECT_EQ(watch.phase(), "outer");
}

}  // namespace
}  // namespace meshckpt::test
