#include "bench/meters/peak_memory.hpp"

#include <malloc.h>

#include <algorithm>
#include <fstream>
#include <stdexcept>
#include <string>

namespace meshckpt::bench {
namespace {

std::int64_t status_bytes(const std::string& key) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(key)) return std::stoll(line.substr(key.size())) * 1024;
  }
  throw std::runtime_error("/proc/self/status has no " + key);
}

std::int64_t resident_bytes() {
  // Free memory that is still resident could be used again unseen.
  ::malloc_trim(0);
  return status_bytes("VmRSS:");
}

}  // namespace

PeakMemory::PeakMemory() : baseline_(resident_bytes()) {
  restart();
}

void PeakMemory::restart() const {
  // Where the kernel refuses this, the peak is that of the whole run, which errs on the high side.
  std::ofstream("/proc/self/clear_refs") << "5";
}

std::int64_t PeakMemory::bytes() const {
  return std::max<std::int64_t>(status_bytes("VmHWM:") - baseline_, 0);
}

}  // namespace meshckpt::bench
