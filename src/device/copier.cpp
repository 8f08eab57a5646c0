#include "device/copier.hpp"

namespace meshckpt::internal {
namespace {

void require_host_memory(const View& view) {
  if (view.memory != Memory::host) fail(ErrorCode::unsupported, "this build of meshckpt cannot use device memory");
}

}  // namespace

Copier::Copier(MeshContext& /*mesh*/, void* /*stream*/) {}

void Copier::copy(const View& from, const View& to) {
  require_host_memory(from);
  require_host_memory(to);
  copy_elements(from, to);
}

void Copier::zero(const View& view) {
  require_host_memory(view);
  zero_elements(view);
}

void Copier::finish() {}

}  // namespace meshckpt::internal
