#include "harness/errors.hpp"

#include <string>

#include "harness/world.hpp"

namespace meshckpt::test {
namespace {

std::string describe(const std::optional<Error>& error) {
  return error ? std::string(to_string(error->code())) + ": " + error->what() : "no error";
}

::testing::AssertionResult error_matches(const std::optional<Error>& error, ErrorCode code, Phrases phrases) {
  if (!error || error->code() != code) {
    return ::testing::AssertionFailure() << "expected " << to_string(code) << ", got " << describe(error);
  }
  for (const std::string_view phrase : phrases) {
    if (std::string_view(error->what()).find(phrase) == std::string_view::npos) {
      return ::testing::AssertionFailure() << "expected \"" << phrase << "\" in " << describe(error);
    }
  }
  return ::testing::AssertionSuccess() << describe(error);
}

}  // namespace

std::optional<Error> error_of(const std::function<void()>& work) {
  try {
    work();
    return std::nullopt;
  } catch (const Error& error) {
    return error;
  }
}

::testing::AssertionResult fails(ErrorCode code, const std::function<void()>& work, Phrases phrases) {
  return error_matches(error_of(work), code, phrases);
}

::testing::AssertionResult fails_everywhere(ErrorCode code, const std::function<void()>& work, Phrases phrases) {
  const std::optional<Error> error = error_of(work);
  const std::vector<std::string> outcomes = gather_all(describe(error));
  for (int other = 1; other < ranks(); ++other) {
    if (outcomes[other] != outcomes[0]) {
      return ::testing::AssertionFailure()
             << "rank 0 got " << outcomes[0] << "\nbut rank " << other << " got " << outcomes[other];
    }
  }
  return error_matches(error, code, phrases);
}

}  // namespace meshckpt::test
