#include "c_api/c_options.hpp"

#include "c_api/boundary.hpp"

namespace meshckpt::internal::c_api {
namespace {

SavePolicy policy_from(const meshckpt_checkpointer_options& given) {
  if (given.save_every_steps < 0) refuse("save_every_steps is negative");
  if (given.save_every_seconds < 0) refuse("save_every_seconds is negative");
  std::vector<SavePolicy> policies;
  if (given.save_every_steps != 0) policies.push_back(every_n_steps(given.save_every_steps));
  if (given.last_step != 0) policies.push_back(at_steps({given.last_step}));
  if (given.save_every_seconds != 0) policies.push_back(every_n_seconds(given.save_every_seconds));
  return policies.empty() ? SavePolicy() : any_of(policies);
}

}  // namespace

std::vector<Axis> axes_from(const meshckpt_mesh_options* options) {
  const meshckpt_mesh_options given = read_struct(options, "options");
  const auto names = array_of(given.axis_names, given.axis_count, "axis_names");
  const auto sizes = array_of(given.axis_sizes, given.axis_count, "axis_sizes");
  std::vector<Axis> axes;
  for (int i = 0; i < given.axis_count; ++i) axes.push_back({not_null(names[i], "an axis's name"), sizes[i]});
  if (axes.empty()) axes.push_back({"ranks", -1});
  return axes;
}

MeshOptions options_from(const meshckpt_mesh_options* options) {
  const meshckpt_mesh_options given = read_struct(options, "options");
  MeshOptions made;
  if (given.deadline_seconds != 0) made.deadline = std::chrono::duration<double>(given.deadline_seconds);
  if (given.log != nullptr) {
    made.log_records = [given](const LogRecord& record) {
      given.log(static_cast<int>(record.level), record.message.c_str(), given.log_context);
    };
  }
  return made;
}

SaveOptions options_from(const meshckpt_save_options* options) {
  const meshckpt_save_options given = read_struct(options, "options");
  if (given.force != 0) refuse("force is for a checkpointer; to replace a checkpoint, set overwrite");
  return {.overwrite = given.overwrite != 0, .stream = given.stream};
}

StepOptions step_options_from(const meshckpt_save_options* options) {
  const meshckpt_save_options given = read_struct(options, "options");
  if (given.overwrite != 0) refuse("a checkpointer does not overwrite a step");
  return {.force = given.force != 0, .stream = given.stream};
}

RestoreOptions options_from(const meshckpt_restore_options* options) {
  const meshckpt_restore_options given = read_struct(options, "options");
  RestoreOptions made{.per_rank = given.skip_per_rank != 0 ? OnResize::skip : OnResize::fail, .stream = given.stream};
  if (given.step != nullptr) made.step = *given.step;
  if (given.allow_extra != 0) {
    made.validation = given.allow_cast != 0 ? Validation::contains_state_up_to_dtype : Validation::contains_state;
  } else if (given.allow_cast != 0) {
    made.validation = Validation::exact_up_to_dtype;
  }
  return made;
}

CheckpointerOptions options_from(const char* dir, const meshckpt_checkpointer_options* options) {
  const meshckpt_checkpointer_options given = read_struct(options, "options");
  CheckpointerOptions made{.dir = not_null(dir, "dir"),
                           .save_policy = policy_from(given),
                           .keep_period = given.keep_period,
                           .background = given.blocking == 0,
                           .borrow = given.borrow != 0,
                           .read_only = given.read_only != 0,
                           .handle_signals = given.handle_signals != 0};
  if (given.keep_last_n != 0) made.keep_last_n = given.keep_last_n;
  if (given.on_durable != nullptr) {
    made.on_durable = [given](std::int64_t step, const std::filesystem::path& path) {
      given.on_durable(step, path.c_str(), given.on_durable_context);
    };
  }
  for (const char* const* word = given.on_durable_command; word != nullptr && *word != nullptr; ++word) {
    made.on_durable_command.emplace_back(*word);
  }
  return made;
}

}  // namespace meshckpt::internal::c_api
