#pragma once

#include <vector>

#include "meshckpt/checkpointer.hpp"
#include "meshckpt/meshckpt.h"

/// The C structs as the C++ options that they stand for.
namespace meshckpt::internal::c_api {

[[nodiscard]] std::vector<Axis> axes_from(const meshckpt_mesh_options* options);
[[nodiscard]] MeshOptions options_from(const meshckpt_mesh_options* options);
[[nodiscard]] SaveOptions options_from(const meshckpt_save_options* options);
[[nodiscard]] StepOptions step_options_from(const meshckpt_save_options* options);
[[nodiscard]] RestoreOptions options_from(const meshckpt_restore_options* options);
[[nodiscard]] CheckpointerOptions options_from(const char* dir, const meshckpt_checkpointer_options* options);

}  // namespace meshckpt::internal::c_api
