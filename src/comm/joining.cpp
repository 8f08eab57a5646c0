#include "comm/joining.hpp"

#include <utility>

#include "comm/channel.hpp"
#include "group/carried/carried_group.hpp"
#include "group/carried/lifetime.hpp"

namespace meshckpt::internal {

std::unique_ptr<Group> join(std::unique_ptr<Carrier> carrier, const Roster& roster, Seconds deadline) {
  Network& network = open_network(std::move(carrier), roster.rank, roster.size, roster.secret);
  network.learn(roster.members);
  std::unique_ptr<Group> group = carried_group(network, roster.secret);
  Channel channel(group->duplicate(), std::make_shared<Watchdog>(deadline, roster.rank));
  const Phase phase(channel.watch(), "connect the ranks through UCX");
  network.learn(channel.from_root("share their addresses", [&] { return roster.members; }));
  return group;
}

}  // namespace meshckpt::internal
