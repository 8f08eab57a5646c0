/* Heat spreads over a plate. Each rank has some of the rows, with a halo around them, and the split is the program's
 * own. The job resumes from its last checkpoint on any number of ranks, and ends with the same bits.
 *
 *   mpirun -n 4 ./heat RUN_FOLDER LAST_STEP */

#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <meshckpt/meshckpt.h>

enum { ROWS = 203, COLUMNS = 150, PITCH = COLUMNS + 2, SAVE_EVERY = 500 };

typedef struct {
  int rank;
  int ranks;
  int first_row;
  int rows;
  double (*now)[PITCH]; /* rows + 2 of them: the halo is one cell wide */
  double (*next)[PITCH];
  double time;
} Plate;

static void stop(const char* message) {
  fprintf(stderr, "heat: %s\n", message);
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

static void check(int status) {
  if (status != MESHCKPT_OK) stop(meshckpt_last_error());
}

/* The last rank takes the rows that are left over. */
static Plate make_plate(void) {
  Plate plate = {0};
  MPI_Comm_rank(MPI_COMM_WORLD, &plate.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &plate.ranks);
  if (plate.ranks > ROWS) stop("there are more ranks than rows");
  plate.first_row = plate.rank * (ROWS / plate.ranks);
  plate.rows = plate.rank == plate.ranks - 1 ? ROWS - plate.first_row : ROWS / plate.ranks;
  plate.now = calloc(plate.rows + 2, sizeof *plate.now);
  plate.next = calloc(plate.rows + 2, sizeof *plate.next);
  if (!plate.now || !plate.next) stop("out of memory");
  for (int i = 1; i <= plate.rows; ++i) {
    for (int j = 1; j <= COLUMNS; ++j) plate.now[i][j] = (plate.first_row + i) * j % 97;
  }
  return plate;
}

static void advance(Plate* plate) {
  const int above = plate->rank > 0 ? plate->rank - 1 : MPI_PROC_NULL;
  const int below = plate->rank < plate->ranks - 1 ? plate->rank + 1 : MPI_PROC_NULL;
  double(*const t)[PITCH] = plate->now;
  MPI_Sendrecv(t[1], PITCH, MPI_DOUBLE, above, 0, t[plate->rows + 1], PITCH, MPI_DOUBLE, below, 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
  MPI_Sendrecv(t[plate->rows], PITCH, MPI_DOUBLE, below, 0, t[0], PITCH, MPI_DOUBLE, above, 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
  for (int i = 1; i <= plate->rows; ++i) {
    for (int j = 1; j <= COLUMNS; ++j) {
      plate->next[i][j] = t[i][j] + 0.1 * (t[i - 1][j] + t[i + 1][j] + t[i][j - 1] + t[i][j + 1] - 4 * t[i][j]);
    }
  }
  /* Swapping the two would leave the state pointing at the older one. */
  memcpy(t, plate->next, (plate->rows + 2) * sizeof *t);
  plate->time += 0.1;
}

/* The box leaves the halo out: it starts at the first inner cell, and its strides step over the rest. */
static meshckpt_state* state_of(meshckpt_mesh* mesh, Plate* plate) {
  const meshckpt_box inner = {.size = sizeof inner,
                              .dtype = "float64",
                              .ndim = 2,
                              .shape = (int64_t[]){ROWS, COLUMNS},
                              .start = (int64_t[]){plate->first_row, 0},
                              .count = (int64_t[]){plate->rows, COLUMNS},
                              .data = &plate->now[1][1],
                              .strides = (int64_t[]){PITCH, 1}};
  meshckpt_state* state = NULL;
  check(meshckpt_state_create(mesh, &state));
  check(meshckpt_state_add_box(state, "temperature", &inner));
  check(meshckpt_state_add_double(state, "time", &plate->time));
  return state;
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  char* rest = NULL;
  const int64_t last_step = argc == 3 ? strtoll(argv[2], &rest, 10) : 0;
  if (last_step < 1 || *rest != '\0') stop("usage: heat RUN_FOLDER LAST_STEP");
  Plate plate = make_plate();

  meshckpt_mesh* mesh = NULL;
  check(meshckpt_mesh_create(MPI_COMM_WORLD, NULL, &mesh));
  meshckpt_state* state = state_of(mesh, &plate);
  const meshckpt_checkpointer_options options = {.size = sizeof options,
                                                 .save_every_steps = SAVE_EVERY,
                                                 .last_step = last_step,
                                                 .blocking = 1,
                                                 .handle_signals = 1};
  meshckpt_checkpointer* checkpointer = NULL;
  check(meshckpt_checkpointer_open(mesh, argv[1], &options, &checkpointer));

  int64_t step = 0;
  check(meshckpt_checkpointer_restore(checkpointer, state, NULL, &step));
  if (step < 0) step = 0;
  int preempted = 0;
  while (step < last_step && !preempted) {
    advance(&plate);
    check(meshckpt_checkpointer_save(checkpointer, ++step, state, NULL, NULL));
    check(meshckpt_checkpointer_preempted(checkpointer, &preempted));
  }
  check(meshckpt_checkpointer_close(checkpointer));
  if (plate.rank == 0) printf("%s at step %lld\n", step < last_step ? "preempted" : "finished", (long long)step);

  meshckpt_state_free(state);
  meshckpt_mesh_free(mesh);
  free(plate.now);
  free(plate.next);
  MPI_Finalize();
  return EXIT_SUCCESS;
}
