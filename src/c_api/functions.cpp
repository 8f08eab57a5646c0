// A collective function checks its arguments where all ranks hear of a failure, so that none is left waiting.

#include "c_api/boundary.hpp"
#include "c_api/c_options.hpp"
#include "c_api/c_state.hpp"
#include "meshckpt/meshckpt.hpp"

namespace meshckpt::internal::c_api {
namespace {

struct OpenRun {
  Mesh mesh;
  Checkpointer checkpointer;
};

struct Objects {
  Handles<meshckpt_mesh, Mesh> meshes{"the mesh"};
  Handles<meshckpt_state, CState> states{"the state"};
  Handles<meshckpt_checkpointer, OpenRun> runs{"the checkpointer"};
};

/// Never destroyed: at exit, closing what the program has left open could wait for a rank that has died.
Objects& objects() {
  static auto& only = *new Objects();
  return only;
}

/// So that a handle is null after a failure.
template <class Handle>
void clear_result(Handle** result) {
  *not_null(result, "the place for the result") = nullptr;
}

void create_mesh(MPI_Comm comm, const meshckpt_mesh_options* options, meshckpt_mesh** mesh) {
  std::vector<Axis> axes;
  MeshOptions made;
  std::exception_ptr mistake;
  try {
    clear_result(mesh);
    made = options_from(options);
    axes = axes_from(options);
  } catch (...) {
    mistake = std::current_exception();
  }
  const Mesh meeting(comm, axes_from(nullptr), {.deadline = made.deadline, .log = [](LogLevel, std::string_view) {}});
  meeting.together("make a mesh", [&] {
    if (mistake) std::rethrow_exception(mistake);
  });
  *mesh = objects().meshes.add(std::make_shared<Mesh>(comm, axes, made));
}

bool save_step(Checkpointer& checkpointer, std::int64_t step, meshckpt_state* handle,
               const meshckpt_save_options* options) {
  StepOptions made;
  std::shared_ptr<CState> state;
  std::exception_ptr mistake;
  try {
    made = step_options_from(options);
    state = objects().states.get(handle);
  } catch (...) {
    mistake = std::current_exception();
  }
  const auto make_state = [&] {
    if (mistake) std::rethrow_exception(mistake);
    state->load_texts();
    return state->whole();
  };
  const bool saved = checkpointer.save(step, make_state, made);
  if (mistake) std::rethrow_exception(mistake);
  return saved;
}

}  // namespace
}  // namespace meshckpt::internal::c_api

using namespace meshckpt;
using namespace meshckpt::internal::c_api;

int meshckpt_mesh_create(MPI_Comm comm, const meshckpt_mesh_options* options, meshckpt_mesh** mesh) {
  return status_of([&] { create_mesh(comm, options, mesh); });
}

int meshckpt_mesh_create_f(MPI_Fint comm, const meshckpt_mesh_options* options, meshckpt_mesh** mesh) {
  int started = 0;
  int ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  // Without a running MPI the conversion would end the process, whereas the mesh says what is wrong.
  return meshckpt_mesh_create(started != 0 && ended == 0 ? MPI_Comm_f2c(comm) : MPI_COMM_NULL, options, mesh);
}

int meshckpt_mesh_local_box(meshckpt_mesh* mesh, const char* layout, int ndim, const int64_t* shape, int64_t* start,
                            int64_t* count) {
  return status_of([&] {
    const auto whole = array_of(shape, ndim, "shape");
    const Box box =
        objects().meshes.get(mesh)->local_box({whole.begin(), whole.end()}, Layout::parse(not_null(layout, "layout")));
    std::ranges::copy(box.start, array_of(start, ndim, "start").begin());
    std::ranges::copy(box.shape, array_of(count, ndim, "count").begin());
  });
}

int meshckpt_mesh_free(meshckpt_mesh* mesh) {
  return mesh == nullptr ? MESHCKPT_OK : status_of([&] { objects().meshes.take(mesh); });
}

int meshckpt_state_create(meshckpt_mesh* mesh, meshckpt_state** state) {
  return status_of([&] {
    clear_result(state);
    *state = objects().states.add(std::make_shared<CState>(*objects().meshes.get(mesh)));
  });
}

int meshckpt_state_free(meshckpt_state* state) {
  return state == nullptr ? MESHCKPT_OK : status_of([&] { objects().states.take(state); });
}

int meshckpt_state_add_box(meshckpt_state* state, const char* name, const meshckpt_box* box) {
  return status_of([&] { objects().states.get(state)->add_box(name, box); });
}

int meshckpt_state_add_int(meshckpt_state* state, const char* name, int* value) {
  return status_of([&] { objects().states.get(state)->add_number(name, value); });
}

int meshckpt_state_add_int64(meshckpt_state* state, const char* name, int64_t* value) {
  return status_of([&] { objects().states.get(state)->add_number(name, value); });
}

int meshckpt_state_add_float(meshckpt_state* state, const char* name, float* value) {
  return status_of([&] { objects().states.get(state)->add_number(name, value); });
}

int meshckpt_state_add_double(meshckpt_state* state, const char* name, double* value) {
  return status_of([&] { objects().states.get(state)->add_number(name, value); });
}

int meshckpt_state_add_text(meshckpt_state* state, const char* name, char* text, size_t capacity) {
  return status_of([&] { objects().states.get(state)->add_text(name, text, capacity); });
}

int meshckpt_state_add_per_rank(meshckpt_state* state, const char* name, void* bytes, size_t capacity, size_t* length) {
  return status_of([&] { objects().states.get(state)->add_bytes(name, std::nullopt, bytes, capacity, length); });
}

int meshckpt_state_add_feed(meshckpt_state* state, const char* name, int64_t feed_id, void* bytes, size_t capacity,
                            size_t* length) {
  return status_of([&] { objects().states.get(state)->add_bytes(name, feed_id, bytes, capacity, length); });
}

int meshckpt_save(const char* path, meshckpt_state* state, const meshckpt_save_options* options) {
  return status_of([&] {
    const auto entries = objects().states.get(state);
    SaveOptions made;
    entries->mesh().together("save", [&] {
      not_null(path, "path");
      made = options_from(options);
      (void)entries->whole();
      entries->load_texts();
    });
    save(path, entries->whole(), made);
  });
}

int meshckpt_restore(const char* path, meshckpt_state* state, const meshckpt_restore_options* options) {
  return status_of([&] {
    const auto entries = objects().states.get(state);
    RestoreOptions made;
    entries->mesh().together("restore", [&] {
      not_null(path, "path");
      made = options_from(options);
      (void)entries->whole();
    });
    const RestoreReport report = restore(path, entries->whole(), made);
    entries->mesh().together("restore", [&] { entries->store_texts(report.restored); });
  });
}

int meshckpt_checkpointer_open(meshckpt_mesh* mesh, const char* dir, const meshckpt_checkpointer_options* options,
                               meshckpt_checkpointer** checkpointer) {
  return status_of([&] {
    if (checkpointer != nullptr) clear_result(checkpointer);
    const Mesh ranks = *objects().meshes.get(mesh);
    CheckpointerOptions made;
    ranks.together("open the run folder", [&] {
      clear_result(checkpointer);
      made = options_from(dir, options);
    });
    *checkpointer = objects().runs.add(std::make_shared<OpenRun>(OpenRun{ranks, Checkpointer(ranks, made)}));
  });
}

int meshckpt_checkpointer_restore(meshckpt_checkpointer* checkpointer, meshckpt_state* state,
                                  const meshckpt_restore_options* options, int64_t* step) {
  return status_of([&] {
    const auto run = objects().runs.get(checkpointer);
    std::shared_ptr<CState> entries;
    RestoreOptions made;
    run->mesh.together("restore", [&] {
      not_null(step, "step");
      made = options_from(options);
      entries = objects().states.get(state);
      (void)entries->whole();
    });
    const std::optional<std::int64_t> restored = run->checkpointer.restore(entries->whole(), made);
    if (restored) {
      run->mesh.together("restore", [&] { entries->store_texts(run->checkpointer.last_restore_report()->restored); });
    }
    *step = restored.value_or(-1);
  });
}

int meshckpt_checkpointer_save(meshckpt_checkpointer* checkpointer, int64_t step, meshckpt_state* state,
                               const meshckpt_save_options* options, int* saved) {
  if (saved != nullptr) *saved = 0;
  return status_of([&] {
    if (save_step(objects().runs.get(checkpointer)->checkpointer, step, state, options) && saved != nullptr) *saved = 1;
  });
}

int meshckpt_checkpointer_prepare(meshckpt_checkpointer* checkpointer, meshckpt_state* state) {
  return status_of([&] {
    objects().runs.get(checkpointer)->checkpointer.prepare([&] { return objects().states.get(state)->whole(); });
  });
}

int meshckpt_checkpointer_wait(meshckpt_checkpointer* checkpointer) {
  return status_of([&] { objects().runs.get(checkpointer)->checkpointer.wait(); });
}

int meshckpt_checkpointer_wait_until_staged(meshckpt_checkpointer* checkpointer) {
  return status_of([&] { objects().runs.get(checkpointer)->checkpointer.wait_until_staged(); });
}

int meshckpt_checkpointer_preempted(meshckpt_checkpointer* checkpointer, int* preempted) {
  return status_of(
      [&] { *not_null(preempted, "preempted") = objects().runs.get(checkpointer)->checkpointer.preempted() ? 1 : 0; });
}

int meshckpt_checkpointer_close(meshckpt_checkpointer* checkpointer) {
  return status_of([&] { objects().runs.take(checkpointer)->checkpointer.close(); });
}

int meshckpt_checkpointer_abandon(meshckpt_checkpointer* checkpointer) {
  return status_of([&] { objects().runs.take(checkpointer)->checkpointer.abandon(); });
}
