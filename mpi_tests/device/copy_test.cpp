#include <algorithm>
#include <numeric>
#include <random>

#include "device/copy_pattern.hpp"
#include "device/copy_stream.hpp"
#include "device/support.hpp"

namespace meshckpt::test {
namespace {

using internal::CopyPattern;
using internal::CopyStream;
using internal::View;

/// Memory for a view with gaps, and with its dimensions in any order and direction.
struct Strided {
  Strided(std::mt19937& random, DType dtype, const Shape& shape, bool may_repeat)
      : layout{nullptr, dtype, shape, Shape(shape.size())} {
    std::vector<std::size_t> order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (random() % 3 == 0) std::ranges::shuffle(order, random);
    auto stride = static_cast<std::int64_t>(size_of(dtype) * (random() % 5 == 0 ? 2 : 1));
    for (const std::size_t d : order) {
      if (may_repeat && random() % 8 == 0) continue;
      const bool reversed = random() % 6 == 0;
      layout.strides[d] = reversed ? -stride : stride;
      offset += reversed ? (shape[d] - 1) * stride : 0;
      stride *= shape[d] + static_cast<std::int64_t>(random() % 2 * (random() % 3));
    }
    content = pattern(DType::uint8, {stride}, {{0}, {stride}}, random());
  }

  [[nodiscard]] View at(std::byte* data, Memory memory) const {
    return {data + offset, layout.dtype, layout.shape, layout.strides, memory};
  }

  View layout;
  std::int64_t offset = 0;
  Bytes content;
};

Shape random_shape(std::mt19937& random) {
  Shape shape(random() % 5);
  for (std::int64_t& extent : shape) extent = 1 + static_cast<std::int64_t>(random() % 6);
  return shape;
}

class Copies : public GpuTest {
 protected:
  /// Compares all of the target's memory, the gaps too, with what the host's copy gives.
  void check_random_copies(Memory from_memory, Memory to_memory, DType from_dtype, DType to_dtype) {
    CopyStream stream(gpu());
    stream.bounce_through(internal::HostBuffer(64 * CopyStream::bounce_buffers));
    for (int round = 0; round < 150 && !HasFailure(); ++round) {
      const Shape shape = random_shape(random_);
      Strided from(random_, from_dtype, shape, true);
      Strided to(random_, to_dtype, shape, false);
      Bytes expected = to.content;
      copy_elements(from.at(from.content.data(), Memory::host), to.at(expected.data(), Memory::host));

      const DeviceBytes device_from(from.content);
      const DeviceBytes device_to(to.content);
      stream.follow(job_stream());
      stream.copy(from.at(from_memory == Memory::host ? from.content.data() : device_from.data(), from_memory),
                  to.at(to_memory == Memory::host ? to.content.data() : device_to.data(), to_memory));
      stream.finish();
      EXPECT_TRUE(same_bits(to_memory == Memory::host ? to.content : device_to.read(), expected)) << "round " << round;
    }
  }

  std::mt19937 random_{static_cast<unsigned>(rank())};
};

TEST_F(Copies, TakeAnyStridesToTheHost) {
  check_random_copies(Memory::device, Memory::host, DType::int16, DType::int16);
}
TEST_F(Copies, TakeAnyStridesToTheDevice) {
  check_random_copies(Memory::host, Memory::device, DType::complex128, DType::complex128);
}
TEST_F(Copies, TakeAnyStridesWithinTheDevice) {
  check_random_copies(Memory::device, Memory::device, DType::uint8, DType::uint8);
}
TEST_F(Copies, CastOnTheWayToTheHost) {
  check_random_copies(Memory::device, Memory::host, DType::float32, DType::bfloat16);
}
TEST_F(Copies, CastOnTheWayToTheDevice) {
  check_random_copies(Memory::host, Memory::device, DType::bfloat16, DType::float64);
}

TEST_F(Copies, GoOneByOneWhereCudaRefusesPitchesAndBatches) {
  if (emulator() == nullptr) GTEST_SKIP() << "This test needs the double.";
  emulator()->set_quirks({.refuses_pitches = true, .refuses_batches = true});
  check_random_copies(Memory::device, Memory::device, DType::uint8, DType::uint8);
  check_random_copies(Memory::device, Memory::host, DType::int16, DType::int16);
  check_random_copies(Memory::host, Memory::device, DType::int16, DType::int16);
}

TEST_F(Copies, ZeroTheElementsAndNotTheGaps) {
  CopyStream stream(gpu());
  for (int round = 0; round < 100; ++round) {
    Strided target(random_, DType::float32, random_shape(random_), false);
    const DeviceBytes device(target.content);
    stream.follow(job_stream());
    stream.zero(target.at(device.data(), Memory::device));
    stream.finish();
    zero_elements(target.at(target.content.data(), Memory::host));
    ASSERT_TRUE(same_bits(device.read(), target.content)) << "round " << round;
  }
}

TEST(CopyPatterns, NeedOneCallForABoxOfThreeDimensions) {
  const View box = {nullptr, DType::float32, {5, 6, 7}, {4000, 400, 4}, Memory::device};
  const CopyPattern pattern(box, View::dense(nullptr, DType::float32, box.shape));
  EXPECT_EQ(pattern.width(), 28);
  EXPECT_EQ(pattern.calls(), 1);
}

TEST(CopyPatterns, MoveATransposedMatrixToItsMirrorInOneRow) {
  const View transposed = {nullptr, DType::float32, {100, 200}, {4, 400}, Memory::device};
  EXPECT_EQ(CopyPattern(transposed, mirror_of(transposed, nullptr)).width(), transposed.bytes());
  EXPECT_FALSE(packs_on_device(transposed, DType::float32));
}

TEST(CopyPatterns, LoopOverRowsThatAreFurtherApartThanAnyPitch) {
  const View rows = {nullptr, DType::uint8, {3, 8}, {internal::max_pitch + 1, 1}, Memory::device};
  EXPECT_EQ(CopyPattern(rows, View::dense(nullptr, DType::uint8, rows.shape)).calls(), 3);
}

}  // namespace
}  // namespace meshckpt::test
