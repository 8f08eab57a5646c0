#include "fuzz/targets.hpp"
#include "harness/harness.hpp"

namespace meshckpt::test {
namespace {

// The fuzzer starts from these files, and what it finds is added to them.
TEST(FuzzCases, ThoseNamedGoodAreTakenAndTheRestRefused) {
  for (const auto& [name, target] : fuzz_targets()) {
    const std::filesystem::path folder = std::filesystem::path(MESHCKPT_FUZZ_CASES) / name;
    for (const std::string& file : list_directory(folder)) {
      SCOPED_TRACE(folder / file);
      EXPECT_NO_THROW(EXPECT_EQ(target(read_file(folder / file)), file.starts_with("good")));
    }
  }
}

}  // namespace
}  // namespace meshckpt::test
