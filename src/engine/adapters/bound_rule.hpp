#pragma once

#include "engine/adapters/rule.hpp"

namespace meshckpt::internal {

/// `rule` for one checkpoint, in the terms of the public contract. A restore does not go through this: it is for
/// callers who ask a ready-made adapter for its callbacks.
[[nodiscard]] Adapter bind_rule(const Rule& rule, const Reader& checkpoint);

}  // namespace meshckpt::internal
