#pragma once

#include "bench/io/results.hpp"
#include "bench/io/scratch.hpp"
#include "bench/workload/options.hpp"
#include "bench/workload/workload.hpp"

/// All of these are collective, measure only what the options ask for, and leave nothing in `scratch`.
namespace meshckpt::bench {

/// `save` and `restore` of every case, interleaved with the raw baselines and plain HDF5.
void measure_blocking(const Options& options, Workload& workload, ScratchDirectory& scratch, Results& results);

/// What a `Checkpointer` costs: its stalls, its calls that do not save, and its saves of frozen tensors.
void measure_checkpointer(const Options& options, Workload& workload, ScratchDirectory& scratch, Results& results);

}  // namespace meshckpt::bench
