/* Uses every function of the C API, on 2 ranks. Every later release must compile this without warnings, and pass it
 * unedited. The structs are filled by position, and their sizes are those of release 0.2 on a 64-bit machine, as they
 * are in a program that was compiled then.
 * It works in the current folder, which must be empty. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <meshckpt/meshckpt.h>

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

#define CHECK(condition) check_that(condition, #condition, __LINE__)
#define OK(call) CHECK((call) == 0)

static void check_that(int holds, const char* condition, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s does not hold; the last error is: %s\n", line, condition, meshckpt_last_error());
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

static void count_saves(int level, const char* message, void* count) {
  if (level == MESHCKPT_LOG_INFO && strncmp(message, "saved", 5) == 0) ++*(int*)count;
}

static void add_step(int64_t step, const char* path, void* sum) {
  if (strstr(path, "step_") != NULL) *(int64_t*)sum += step;
}

typedef struct {
  float columns[3][2];
  int epoch;
  int64_t tokens;
  float rate;
  double loss;
  char name[8];
  char random[8];
  size_t random_length;
  int cursor;
} Model;

static meshckpt_state* state_of(meshckpt_mesh* mesh, Model* model, int rank) {
  const int64_t shape[] = {3, 4};
  const int64_t strides[] = {2, 1};
  int64_t start[2];
  int64_t count[2];
  OK(meshckpt_mesh_local_box(mesh, "-, model", 2, shape, start, count));
  CHECK(start[1] == 2 * rank && count[0] == 3 && count[1] == 2);
  const meshckpt_box box = {72, "float32", 2, shape, start, count, model->columns, strides, 0, 0};
  meshckpt_state* state = NULL;
  OK(meshckpt_state_create(mesh, &state));
  OK(meshckpt_state_add_box(state, "w", &box));
  OK(meshckpt_state_add_int(state, "epoch", &model->epoch));
  OK(meshckpt_state_add_int64(state, "tokens", &model->tokens));
  OK(meshckpt_state_add_float(state, "rate", &model->rate));
  OK(meshckpt_state_add_double(state, "loss", &model->loss));
  OK(meshckpt_state_add_text(state, "name", model->name, sizeof model->name));
  OK(meshckpt_state_add_per_rank(state, "random", model->random, sizeof model->random, &model->random_length));
  OK(meshckpt_state_add_feed(state, "input", rank, &model->cursor, sizeof model->cursor, NULL));
  return state;
}

static int is_trained(const Model* it, int rank) {
  return it->columns[2][1] == (float)(6 + rank) && it->epoch == 3 && it->tokens == 5000000000 && it->rate == 0.1F &&
         it->loss == 2.5 && strcmp(it->name, "adam") == 0 && it->random_length == (size_t)rank + 1 &&
         it->random[0] == 'r' && it->cursor == 70 + rank;
}

static void run(meshckpt_mesh* mesh, meshckpt_state* state, Model* model, int rank) {
  int64_t sum = 0;
  const char* const command[] = {"test", "-d", NULL};
  const meshckpt_checkpointer_options options = {88, 2, 7, 1e6, 1, 4, 0, 1, 0, 1, add_step, &sum, command};
  meshckpt_checkpointer* checkpointer = NULL;
  OK(meshckpt_checkpointer_open(mesh, "run", &options, &checkpointer));
  int64_t step = 0;
  OK(meshckpt_checkpointer_restore(checkpointer, state, NULL, &step));
  CHECK(step == -1);
  for (step = 1; step <= 7; ++step) {
    const meshckpt_save_options how = {24, 0, step == 1, NULL};
    int saved = -1;
    int preempted = -1;
    OK(meshckpt_checkpointer_save(checkpointer, step, state, &how, &saved));
    OK(meshckpt_checkpointer_wait_until_staged(checkpointer));
    OK(meshckpt_checkpointer_preempted(checkpointer, &preempted));
    CHECK(saved == (step != 3 && step != 5) && preempted == 0);
  }
  OK(meshckpt_checkpointer_wait(checkpointer));
  CHECK(sum == (rank == 0 ? 1 + 2 + 4 + 6 + 7 : 0));
  OK(meshckpt_checkpointer_close(checkpointer));

  const meshckpt_checkpointer_options reading = {88, 0, 0, 0, 0, 0, 0, 0, 1};
  OK(meshckpt_checkpointer_open(mesh, "run", &reading, &checkpointer));
  memset(model, 0xFF, sizeof *model);
  OK(meshckpt_checkpointer_restore(checkpointer, state, NULL, &step));
  CHECK(step == 7 && is_trained(model, rank));
  int64_t wanted = 4;
  const meshckpt_restore_options earlier = {40, &wanted, 1, 1, 1, NULL};
  OK(meshckpt_checkpointer_restore(checkpointer, state, &earlier, &step));
  CHECK(step == 4);
  wanted = 6;
  CHECK(meshckpt_checkpointer_restore(checkpointer, state, &earlier, &step) == 3);
  OK(meshckpt_checkpointer_abandon(checkpointer));
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  CHECK(meshckpt_version() >= MESHCKPT_VERSION);

  int saves = 0;
  const char* const names[] = {"data", "model"};
  const int sizes[] = {-1, 2};
  const meshckpt_mesh_options options = {56, 2, names, sizes, 100, count_saves, &saves};
  meshckpt_mesh* mesh = NULL;
  OK(meshckpt_mesh_create_f(MPI_Comm_c2f(MPI_COMM_WORLD), NULL, &mesh));
  OK(meshckpt_mesh_free(mesh));
  OK(meshckpt_mesh_create(MPI_COMM_WORLD, &options, &mesh));

  Model model = {{{1, 2}, {3, 4}, {5, (float)(6 + rank)}}, 3, 5000000000, 0.1F, 2.5, "adam", "rr", 1 + rank, 70 + rank};
  meshckpt_state* state = state_of(mesh, &model, rank);
  const meshckpt_save_options replacing = {24, 1, 0, NULL};
  OK(meshckpt_save("single", state, NULL));
  CHECK(meshckpt_save("single", state, NULL) == 4 && strstr(meshckpt_last_error(), "single") != NULL);
  OK(meshckpt_save("single", state, &replacing));
  CHECK(saves == (rank == 0 ? 2 : 0));
  memset(&model, 0xFF, sizeof model);
  OK(meshckpt_restore("single", state, NULL));
  CHECK(is_trained(&model, rank));

  run(mesh, state, &model, rank);
  OK(meshckpt_state_free(state));
  OK(meshckpt_mesh_free(mesh));
  MPI_Finalize();
  return EXIT_SUCCESS;
}
