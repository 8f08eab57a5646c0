#include "engine/save/host_sync.hpp"

#include <map>

#include "plan/mail.hpp"

namespace meshckpt::internal {

std::vector<std::uint32_t> share_the_syncs(Channel& channel, std::span<const OwnCrew> crews,
                                           const OpenForWriting& open) {
  // By file.
  using Devices = std::map<std::uint32_t, std::uint64_t>;
  Devices own;
  const Mail offers = channel.deliver("share the syncs", [&] {
    std::map<int, Devices> to_neighbours;
    for (const OwnCrew& crew : crews) {
      for (const std::uint32_t number : crew.files) {
        const File* file = crew.on_this_host.size() > 1 ? open(number) : nullptr;
        if (file == nullptr) continue;
        own[number] = file->status().device;
        if (crew.on_this_host.front() != channel.rank()) continue;
        for (const int neighbour : std::span(crew.on_this_host).subspan(1))
          to_neighbours[neighbour][number] = own[number];
      }
    }
    return encode_each(std::move(to_neighbours));
  });
  std::vector<std::uint32_t> synced_by_another;
  for (const auto& [lowest, message] : offers) {
    for (const auto& [number, device] : wire::decode<Devices>(message)) {
      if (own.at(number) == device) synced_by_another.push_back(number);
    }
  }
  return synced_by_another;
}

}  // namespace meshckpt::internal
