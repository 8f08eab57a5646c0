#pragma once

#include <functional>
#include <vector>

namespace meshckpt::bench {

struct Duel {
  /// The challenger's time over the holder's, in each round.
  std::vector<double> ratios;
  bool challenger_won = false;
};

/// Storage is noisy, so the challenger must be clearly faster in each of several rounds. They take turns to go first.
inline Duel duel(const std::function<double()>& time_holder, const std::function<double()>& time_challenger) {
  constexpr int rounds = 3;
  constexpr double clearly_faster = 0.95;
  Duel result;
  for (int round = 0; round < rounds; ++round) {
    const bool holder_first = round % 2 == 0;
    const double first = holder_first ? time_holder() : time_challenger();
    const double second = holder_first ? time_challenger() : time_holder();
    result.ratios.push_back(holder_first ? second / first : first / second);
    if (result.ratios.back() > clearly_faster) return result;
  }
  result.challenger_won = true;
  return result;
}

}  // namespace meshckpt::bench
