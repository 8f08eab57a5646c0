#include "comm/slowest.hpp"

#include "base/host_name.hpp"

namespace meshckpt::internal {

template <>
struct wire::Fields<Slowest> {
  static auto of(auto& s) { return std::tie(s.seconds, s.rank, s.host); }
};

std::map<std::string, Slowest> find_slowest(Channel& channel, const std::map<std::string, double>& phase_seconds) {
  using ByPhase = std::map<std::string, Slowest>;
  const std::string host = host_name();
  ByPhase own;
  for (const auto& [phase, seconds] : phase_seconds) own[phase] = {seconds, channel.rank(), host};
  return channel.merge_all("find the slowest ranks", std::move(own), [](ByPhase& lower, const ByPhase& higher) {
    for (const auto& [phase, other] : higher) {
      Slowest& slowest = lower.try_emplace(phase, other).first->second;
      if (other.seconds > slowest.seconds) slowest = other;
    }
  });
}

}  // namespace meshckpt::internal
