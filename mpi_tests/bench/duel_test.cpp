#include "bench/io/duel.hpp"

#include <gtest/gtest.h>

#include <string>

namespace meshckpt::bench {
namespace {

/// The holder always takes 2 seconds. `order` gets a letter for each turn.
Duel duel_against(const std::vector<double>& seconds, std::string& order) {
  return duel(
      [&] {
        order += 'h';
        return 2.0;
      },
      [&, next = seconds.begin()]() mutable {
        order += 'c';
        return *next++;
      });
}

TEST(Tuning, TakesASettingThatIsFasterInEveryRound) {
  std::string order;
  const Duel result = duel_against({1, 1.5, 1}, order);
  EXPECT_TRUE(result.challenger_won);
  EXPECT_EQ(result.ratios, std::vector<double>({0.5, 0.75, 0.5}));
  EXPECT_EQ(order, "hcchhc");
}

TEST(Tuning, DropsOneAtItsFirstRoundWithoutAClearLead) {
  std::string order;
  EXPECT_FALSE(duel_against({1, 1.98, 1}, order).challenger_won);
  EXPECT_EQ(order, "hcch");
}

}  // namespace
}  // namespace meshckpt::bench
