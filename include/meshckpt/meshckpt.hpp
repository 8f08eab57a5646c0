#pragma once

#include "meshckpt/version.hpp"

// Otherwise hundreds of errors would bury the one above.
#if __cplusplus > 201703L
#include "meshckpt/adapters.hpp"
#include "meshckpt/box.hpp"
#include "meshckpt/checkpoint_adapter.hpp"
#include "meshckpt/checkpointer.hpp"
#include "meshckpt/device.hpp"
#include "meshckpt/dtype.hpp"
#include "meshckpt/error.hpp"
#include "meshckpt/layout.hpp"
#include "meshckpt/log.hpp"
#include "meshckpt/mesh.hpp"
#include "meshckpt/metadata.hpp"
#include "meshckpt/policy.hpp"
#include "meshckpt/reader.hpp"
#include "meshckpt/report.hpp"
#include "meshckpt/restore.hpp"
#include "meshckpt/save.hpp"
#include "meshckpt/state.hpp"
#include "meshckpt/storage_options.hpp"
#include "meshckpt/table_stacking.hpp"
#include "meshckpt/tensor.hpp"
#include "meshckpt/value.hpp"
#include "meshckpt/verify.hpp"
#endif
