/* meshckpt's C API. It is C99, and a program that is linked to it runs with every later release.
 *
 * - Each function returns MESHCKPT_OK or an error, unless it says otherwise.
 * - All ranks of the mesh must make the collective calls, in the same order. All get the same error, unless a rank's
 *   mesh, state or checkpointer is null or freed, so that it cannot reach the others.
 * - A struct starts with its own `size`. Its other fields have their defaults if zero, as have options that are NULL.
 * - Strings, shapes and structs are copied. The memory of a state is not: it must be valid in each save or restore.
 * - One thread at a time may use a mesh and what is made of it. They may be freed in any order. */
#ifndef MESHCKPT_H
#define MESHCKPT_H

#include <mpi.h>
#include <stddef.h>
#include <stdint.h>

#include "meshckpt/version.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Later releases may add errors. */
enum {
  MESHCKPT_OK = 0,
  MESHCKPT_ERROR_INVALID_ARGUMENT = 1,
  MESHCKPT_ERROR_MISMATCH = 2, /* The state and the checkpoint differ. */
  MESHCKPT_ERROR_NOT_FOUND = 3,
  MESHCKPT_ERROR_ALREADY_EXISTS = 4,
  MESHCKPT_ERROR_CORRUPT = 5,
  MESHCKPT_ERROR_UNSUPPORTED = 6,
  MESHCKPT_ERROR_PERMISSION_DENIED = 7,
  MESHCKPT_ERROR_NO_SPACE = 8,
  MESHCKPT_ERROR_IO = 9, /* Any other failure of the storage. It may pass. */
  MESHCKPT_ERROR_OUT_OF_MEMORY = 10,
  MESHCKPT_ERROR_COMMUNICATION = 11,
  MESHCKPT_ERROR_DEVICE = 12,
  MESHCKPT_ERROR_CALLBACK = 13,
  MESHCKPT_ERROR_CONFLICT = 14, /* Another job has taken over the run folder. */
  MESHCKPT_ERROR_INTERNAL = 15
};

/* The message of this thread's last error, or "". It is valid until the thread's next error. */
const char* meshckpt_last_error(void);
/* Returns the MESHCKPT_VERSION of the library that is running. */
int meshckpt_version(void);

/* ---- A mesh: the ranks of a communicator, row-major along named axes ---- */

typedef struct meshckpt_mesh meshckpt_mesh;

enum { MESHCKPT_LOG_INFO = 0, MESHCKPT_LOG_WARNING = 1, MESHCKPT_LOG_ERROR = 2 };

typedef struct meshckpt_mesh_options {
  size_t size;
  int axis_count; /* 0 for one axis, "ranks". */
  const char* const* axis_names;
  const int* axis_sizes;   /* One may be -1, for the ranks that are left. */
  double deadline_seconds; /* A call without progress for so long ends the process with status 124. 30 minutes. */
  void (*log)(int level, const char* message, void* context); /* In place of standard error; on any thread. */
  void* log_context;
} meshckpt_mesh_options;

/* Collective. The second takes a Fortran handle, as most other languages have one. */
int meshckpt_mesh_create(MPI_Comm comm, const meshckpt_mesh_options* options, meshckpt_mesh** mesh);
int meshckpt_mesh_create_f(MPI_Fint comm, const meshckpt_mesh_options* options, meshckpt_mesh** mesh);
/* Gives this rank's box under a layout such as "data, -". A program with a split of its own does not need it. */
int meshckpt_mesh_local_box(meshckpt_mesh* mesh, const char* layout, int ndim, const int64_t* shape, int64_t* start,
                            int64_t* count);
/* Freeing NULL does nothing. */
int meshckpt_mesh_free(meshckpt_mesh* mesh);

/* ---- A state: names for the memory that this rank saves or restores ---- */

typedef struct meshckpt_state meshckpt_state;

/* A rectangular part of a tensor. Each array has `ndim` numbers. */
typedef struct meshckpt_box {
  size_t size;
  const char* dtype; /* As NumPy and PyTorch name it: "float64", "int32", "bfloat16". */
  int ndim;
  const int64_t* shape;   /* Of the whole tensor. NULL for a scalar. */
  const int64_t* start;   /* Of the box, within the whole tensor. */
  const int64_t* count;   /* The shape of the box, without any halo. */
  void* data;             /* The first element of the box. */
  const int64_t* strides; /* In elements. NULL for dense and row-major. */
  int on_device;          /* `data` is CUDA memory. */
  int frozen;             /* The tensor does not change, so a checkpointer may link it and not write it again. */
} meshckpt_box;

int meshckpt_state_create(meshckpt_mesh* mesh, meshckpt_state** state);
int meshckpt_state_free(meshckpt_state* state);

/* These are local. Once one has failed, so does every save or restore of the state, on all ranks. */

/* Add a name again for another box of the tensor. To be saved, the boxes of all ranks must cover it, and two that
 * overlap must be the same box. Any boxes can be restored. */
int meshckpt_state_add_box(meshckpt_state* state, const char* name, const meshckpt_box* box);
/* Values, which must be equal on all ranks that add them. `capacity` counts the text's final zero. */
int meshckpt_state_add_int(meshckpt_state* state, const char* name, int* value);
int meshckpt_state_add_int64(meshckpt_state* state, const char* name, int64_t* value);
int meshckpt_state_add_float(meshckpt_state* state, const char* name, float* value);
int meshckpt_state_add_double(meshckpt_state* state, const char* name, double* value);
int meshckpt_state_add_text(meshckpt_state* state, const char* name, char* text, size_t capacity);
/* Bytes that differ by rank. A save reads `*length` and a restore sets it. If `length` is NULL, it is `capacity`. */
int meshckpt_state_add_per_rank(meshckpt_state* state, const char* name, void* bytes, size_t capacity, size_t* length);
/* The same, but kept by an id and not by rank, so that any rank of a later job can take them. */
int meshckpt_state_add_feed(meshckpt_state* state, const char* name, int64_t feed_id, void* bytes, size_t capacity,
                            size_t* length);

/* ---- One checkpoint ---- */

typedef struct meshckpt_save_options {
  size_t size;
  int overwrite; /* For meshckpt_save: replace a checkpoint that is there. */
  int force;     /* For a checkpointer: save whatever its options say. */
  void* stream;  /* The cudaStream_t whose work produces the device tensors. */
} meshckpt_save_options;

typedef struct meshckpt_restore_options {
  size_t size;
  const int64_t* step; /* NULL for the latest. */
  int allow_extra;     /* The checkpoint may have entries that the state lacks. */
  int allow_cast;      /* The dtypes of tensors may differ. */
  int skip_per_rank;   /* If another number of ranks saved, per-rank bytes stay as they are. Otherwise that fails. */
  void* stream;        /* The cudaStream_t whose work must end before the device tensors change. */
} meshckpt_restore_options;

/* Collective. Saves the directory `path`, and returns when it is durable. */
int meshckpt_save(const char* path, meshckpt_state* state, const meshckpt_save_options* options);
/* Collective. Fills the state, whatever ranks saved it. */
int meshckpt_restore(const char* path, meshckpt_state* state, const meshckpt_restore_options* options);

/* ---- A checkpointer: the numbered steps of one run ---- */

typedef struct meshckpt_checkpointer meshckpt_checkpointer;

typedef struct meshckpt_checkpointer_options {
  size_t size;
  /* A step is saved if one of these three says so. With none of them, every step is. */
  int64_t save_every_steps;
  int64_t last_step;
  double save_every_seconds;
  int64_t keep_last_n; /* 2. INT64_MAX keeps all. */
  int64_t keep_period; /* Multiples of this are kept too. */
  int blocking;        /* A save returns once it is durable, and not once the state is copied. */
  int borrow;          /* A save does not wait for that copy: meshckpt_checkpointer_wait_until_staged does. */
  int read_only;       /* For a job that reads what another writes. */
  int handle_signals;  /* After SIGUSR1 or SIGTERM on any rank, all save a last step. */
  /* For each durable step, on a thread of rank 0. It must not call meshckpt or MPI. */
  void (*on_durable)(int64_t step, const char* path, void* context);
  void* on_durable_context;
  /* Likewise a program and its arguments, ending in NULL. The step's folder is added. No shell reads them. */
  const char* const* on_durable_command;
} meshckpt_checkpointer_options;

/* Collective. */
int meshckpt_checkpointer_open(meshckpt_mesh* mesh, const char* dir, const meshckpt_checkpointer_options* options,
                               meshckpt_checkpointer** checkpointer);
/* Collective. Restores the latest good step. In a run with no step, `*step` is -1 and the state stays as it is. */
int meshckpt_checkpointer_restore(meshckpt_checkpointer* checkpointer, meshckpt_state* state,
                                  const meshckpt_restore_options* options, int64_t* step);
/* Collective; call it at every step. `saved` may be NULL. A failure in the background comes from a later call. At a
 * step that is not saved no rank waits for another, so a bad argument is an error only where it is given. */
int meshckpt_checkpointer_save(meshckpt_checkpointer* checkpointer, int64_t step, meshckpt_state* state,
                               const meshckpt_save_options* options, int* saved);
/* Collective. Returns once the save in flight is durable. */
int meshckpt_checkpointer_wait(meshckpt_checkpointer* checkpointer);
/* Collective, and optional. Plans and takes the buffers now, so that the first save stalls no longer than later ones.
 */
int meshckpt_checkpointer_prepare(meshckpt_checkpointer* checkpointer, meshckpt_state* state);
/* Local. Returns once the save in flight no longer reads the state's memory. */
int meshckpt_checkpointer_wait_until_staged(meshckpt_checkpointer* checkpointer);
/* Local. It turns 1 on all ranks in the save that answers a signal, once that step is durable. */
int meshckpt_checkpointer_preempted(meshckpt_checkpointer* checkpointer, int* preempted);
/* Collective. Waits, and frees the checkpointer even if that fails. */
int meshckpt_checkpointer_close(meshckpt_checkpointer* checkpointer);
/* Local. Frees it without waiting for other ranks, for a rank that is failing. */
int meshckpt_checkpointer_abandon(meshckpt_checkpointer* checkpointer);

#ifdef __cplusplus
}
#endif

#endif
