#include <array>
#include <thread>

#include "comm/mesh_context.hpp"
#include "group/carried/carried_group.hpp"
#include "group/carried/lifetime.hpp"
#include "group/carried/load_carrier.hpp"
#include "harness/harness.hpp"

namespace meshckpt::test {
namespace {

using namespace internal;

class OverUcx : public ::testing::Test {
 protected:
  static constexpr std::uint64_t secret = 17;

  static Network& new_network() {
    std::unique_ptr<Carrier> carrier = load_carrier(ucx_library(), "lo");
    std::map<int, Member> members;
    for (const std::string& address : gather_all(carrier->address()))
      members.emplace(static_cast<int>(members.size()), Member{address});
    Network& network = open_network(std::move(carrier), rank(), ranks(), secret);
    network.learn(members);
    return network;
  }

  static void finish(Request request) {
    while (!request.has_finished()) std::this_thread::yield();
  }

  Network& network = new_network();
  std::unique_ptr<Group> job = carried_group(network, secret);
};

TEST_F(OverUcx, NoReceiveTakesTheMessageOfOneWhoLacksTheSecret) {
  std::array word = {std::byte{1}};
  if (rank() == 1) {
    finish(carried_group(network, secret + 1)->send(word, 0, 5));
    word = {std::byte{2}};
    finish(job->send(word, 0, 5));
  } else if (rank() == 0) {
    finish(job->receive(word, 1, 5));
    EXPECT_EQ(word[0], std::byte{2});
  }
}

TEST_F(OverUcx, ReductionsThatAreOpenTogetherFinishInAnyOrderOfPolling) {
  const std::unique_ptr<Group> other = job->duplicate();
  std::array<std::int64_t, 3> numbers = {rank(), rank(), std::int64_t{1} << rank()};
  std::array requests = {job->reduce({numbers.data(), 1}, Reduction::sum),
                         job->reduce({&numbers[1], 1}, Reduction::maximum),
                         other->reduce({&numbers[2], 1}, Reduction::bitwise_or)};
  for (int turn = 0; turn < 3; ++turn) finish(std::move(requests.at((rank() + turn) % 3)));
  EXPECT_EQ(numbers, (std::array<std::int64_t, 3>{ranks() * (ranks() - 1) / 2, ranks() - 1, (1 << ranks()) - 1}));
}

TEST_F(OverUcx, ATransferThatIsDroppedStopsAllOthers) {
  std::array<std::byte, 1> word{};
  Request waiting = job->receive(word, (rank() + 1) % ranks(), 1);
  (void)job->receive(word, (rank() + 1) % ranks(), 2);
  EXPECT_TRUE(fails(ErrorCode::communication, [&] { (void)waiting.has_finished(); }, {"given up"}));
}

TEST_F(OverUcx, ALibraryThatIsMissingIsNamed) {
  EXPECT_TRUE(
      fails(ErrorCode::unsupported, [] { (void)load_carrier("/nowhere/libucx.so", ""); }, {"/nowhere/libucx.so"}));
}

}  // namespace
}  // namespace meshckpt::test
