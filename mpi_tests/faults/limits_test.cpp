// The limits that docs/guarantees.md gives: each can be reached, and going past it is a clear error.

#include <numeric>

#include "faults/fault_test.hpp"
#include "storage/format/documents.hpp"

namespace meshckpt::test {
namespace {

class Limits : public FaultTest {
 protected:
  void round_trip(const std::string& name, const Shape& shape, const std::filesystem::path& where) {
    Shard shard(mesh, DType::int16, shape, "x");
    State state(mesh);
    save(where, state.add(name, shard.tensor()), {.overwrite = true});
    shard.poison();
    restore(where, state);
    EXPECT_TRUE(shard.holds_pattern());
  }
};

TEST_F(Limits, ANameMayHave16384Bytes) {
  round_trip(std::string(16384, 'n'), {6}, path);
  round_trip(std::string(16384, '/'), {6}, path);
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, [&] { round_trip(std::string(16385, 'n'), {6}, path); }));
}

TEST_F(Limits, ATensorMayHave32Dimensions) {
  Shape shape(32, 1);
  shape.front() = shape.back() = 300;
  round_trip("deep", shape, path);
  State state(mesh);
  state.add("deeper", Tensor::pieces(DType::int8, Shape(33, 0), {}));
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, [&] { save(folder / "deeper", state); }, {"32"}));
}

TEST_F(Limits, ACheckpointsOwnNameMayHave230Bytes) {
  round_trip("w", {100000}, folder / std::string(230, 'c'));
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument,
                               [&] { round_trip("w", {6}, folder / std::string(231, 'c')); }, {"too long"}));
}

TEST_F(Limits, AStateMayHaveVeryManyEntries) {
  std::vector<std::int64_t> numbers(whole_or_quick(200'000, 2'000));
  std::iota(numbers.begin(), numbers.end(), 0);
  const std::vector<std::int64_t> saved = numbers;
  State state(mesh);
  for (std::size_t at = rank(); at < numbers.size(); at += ranks()) {
    const std::string name = "layers/" + std::to_string(at / 100) + "/" + std::to_string(at);
    at % 2 == 0 ? state.add(name, Tensor::sharded(std::span(&numbers[at], 1), {1}, {})) : state.add(name, &numbers[at]);
  }
  save(path, state);
  for (std::size_t at = rank(); at < numbers.size(); at += ranks()) numbers[at] = -1;
  restore(path, state);
  EXPECT_TRUE(numbers == saved);
  print_count(std::to_string(numbers.size()) + " entries in one checkpoint");
}

TEST_F(Limits, AttributesMayBeLarge) {
  const Attributes attributes = {{"config", std::string(whole_or_quick(16 << 20, 1 << 20), 'a')}};
  save(path, model.at(1), {.attributes = attributes});
  EXPECT_TRUE(Reader(mesh, path).metadata().attributes == attributes);
}

TEST_F(Limits, NoDocumentIsWrittenThatAReaderWouldRefuseForItsSize) {
  if (whole_or_quick(1, 0) == 0) GTEST_SKIP() << "scripts/test faults runs this";
  on_rank_zero([] {
    EXPECT_TRUE(fails(ErrorCode::invalid_argument, [] { (void)internal::seal(std::string(1 << 30, ' ')); }, {"1 GiB"}));
  });
}

}  // namespace
}  // namespace meshckpt::test
