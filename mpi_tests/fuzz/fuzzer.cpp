// libFuzzer's way in. MESHCKPT_FUZZ_TARGET names the target.

#include <cstdint>
#include <cstdlib>

#include "fuzz/targets.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const char* name = std::getenv("MESHCKPT_FUZZ_TARGET");
  static const auto target = meshckpt::test::fuzz_targets().at(name != nullptr ? name : "");
  target({reinterpret_cast<const char*>(data), size});
  return 0;
}
