#include "base/errors.hpp"

#include <cerrno>
#include <stdexcept>

#include "base/logger.hpp"
#include "base/numbers.hpp"
#include "harness/harness.hpp"

namespace meshckpt::internal {
namespace {

template <class Exception>
Error as_error(const Exception& exception, ErrorCode otherwise) {
  try {
    throw exception;
  } catch (...) {
    return current_error(otherwise);
  }
}

TEST(Errors, SayWhatWhereAndOnWhichRank) {
  EXPECT_STREQ(Error(ErrorCode::io, "it broke", "w", 2, "save run").what(), "cannot save run: w: it broke (on rank 2)");
  EXPECT_STREQ(Error(ErrorCode::io, "it broke", "run", -1, "save run").what(), "cannot save run: it broke");
  EXPECT_STREQ(Error(ErrorCode::io, "it broke").what(), "it broke");
  EXPECT_STREQ(Error(ErrorCode::io, "2 differ\n  a\n  b", "", 0).what(), "2 differ (on rank 0)\n  a\n  b");
}

TEST(Errors, OfTheSystemGetACodeThatCallersCanActOn) {
  EXPECT_EQ(system_error(ENOENT, "open", "f").code(), ErrorCode::not_found);
  EXPECT_EQ(system_error(EDQUOT, "write", "f").code(), ErrorCode::no_space);
  EXPECT_EQ(system_error(EROFS, "write", "f").code(), ErrorCode::permission_denied);
  EXPECT_EQ(system_error(EIO, "read", "f").code(), ErrorCode::io);
  EXPECT_EQ(system_error(EIO, "read", "f").subject(), "f");
}

TEST(Errors, AreMadeFromAnyException) {
  EXPECT_EQ(as_error(std::bad_alloc(), ErrorCode::callback).code(), ErrorCode::out_of_memory);
  EXPECT_EQ(as_error(std::runtime_error("mine"), ErrorCode::callback).cause(), "mine");
  EXPECT_EQ(as_error(42, ErrorCode::callback).code(), ErrorCode::callback);
}

TEST(Errors, KeepTheInnermostAction) {
  const auto work = [] { doing("save outer", [] { doing("read inner", [] { fail(ErrorCode::io, "no"); }); }); };
  EXPECT_TRUE(test::fails(ErrorCode::io, work, {"cannot read inner: no"}));
}

TEST(FirstFailure, SkipsLaterWorkButNotCleanUps) {
  FirstFailure failure;
  int runs = 0;
  EXPECT_FALSE(failure.attempt([] { fail(ErrorCode::no_space, "first"); }));
  EXPECT_FALSE(failure.attempt([&] { runs += 1; }));
  EXPECT_TRUE(failure.always([&] { runs += 10; }));
  EXPECT_FALSE(failure.always([] { fail(ErrorCode::io, "second"); }));
  EXPECT_EQ(runs, 10);
  EXPECT_EQ(failure.error()->cause(), "first");
}

TEST(Numbers, NarrowingThrowsWhereItWouldWrap) {
  EXPECT_EQ(narrow<int>(2 * gib - 1), 2147483647);
  EXPECT_TRUE(test::fails(ErrorCode::unsupported, [] { (void)narrow<int>(2 * gib); }));
  EXPECT_TRUE(test::fails(ErrorCode::unsupported, [] { (void)narrow<std::size_t>(-1); }));
}

TEST(Logger, IsQuietExceptForWhatNeedsAttention) {
  ::testing::internal::CaptureStderr();
  Logger().info("routine");
  Logger().warning("look");
  Logger([](LogLevel, std::string_view) { throw std::runtime_error("broken"); }).error("not lost");
  Logger([](LogLevel, std::string_view) {}).error("taken by the callback");
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "meshckpt: warning: look\nmeshckpt: error: not lost\n");
}

}  // namespace
}  // namespace meshckpt::internal
