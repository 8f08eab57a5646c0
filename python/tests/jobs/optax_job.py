"""Trains a small network with optax under mpiexec, with two devices in each process.

optax_job.py orbax ADDRESS      trains for six steps, and saves the second and the third with Orbax
optax_job.py meshckpt ADDRESS   resumes from Orbax's folder, and trains to the sixth step
"""

import json
import os
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax

library, address = sys.argv[1:]
rank, ranks = int(os.environ["OMPI_COMM_WORLD_RANK"]), int(os.environ["OMPI_COMM_WORLD_SIZE"])
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_disable_most_optimizations", True)  # it compiles sooner
jax.distributed.initialize(
    address, ranks, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
)
mesh = jax.make_mesh((ranks, 2), ("process", "device"), axis_types=(jax.sharding.AxisType.Auto,) * 2)
of_matrices = jax.P("process", "device") if library == "orbax" else jax.P(None, ("device", "process"))
optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(optax.linear_schedule(0.05, 0.01, 6)))


def initial_state():
    generator = np.random.default_rng(0)
    weights = [jnp.float32(generator.normal(size=shape) / 4) for shape in [(12, 24), (24, 12)]]
    return {"weights": weights, "optimizer": optimizer.init(weights), "key": jax.random.key(7)}


def loss_of(weights, batch):
    return jnp.mean((jnp.tanh(batch @ weights[0]) @ weights[1] - batch) ** 2)


def train(state):
    key, for_batch = jax.random.split(state["key"])
    loss, gradients = jax.value_and_grad(loss_of)(state["weights"], jax.random.uniform(for_batch, (16, 12)))
    updates, slots = optimizer.update(gradients, state["optimizer"], state["weights"])
    return {"weights": optax.apply_updates(state["weights"], updates), "optimizer": slots, "key": key}, loss


abstract = jax.eval_shape(initial_state)
whole = jax.NamedSharding(mesh, jax.P())
shardings = jax.tree.map(lambda it: jax.NamedSharding(mesh, of_matrices) if it.ndim == 2 else whole, abstract)
train = jax.jit(train, out_shardings=(shardings, whole))
losses = {}

if library == "orbax":
    import orbax.checkpoint as ocp

    state = jax.jit(initial_state, out_shardings=shardings)()
    with ocp.CheckpointManager(Path("run").absolute()) as manager:
        for step in range(1, 7):
            state, losses[step] = train(state)
            if step in (2, 3):
                manager.save(step, args=ocp.args.StandardSave(state))
else:
    import meshckpt

    target = jax.tree.map(lambda it, on: jax.ShapeDtypeStruct(it.shape, it.dtype, sharding=on), abstract, shardings)
    state = meshckpt.jax.restore("run", target)
    for step in range(meshckpt.open("run").metadata.step + 1, 7):
        state, losses[step] = train(state)

losses = {step: float(it) for step, it in losses.items()}
if rank == 0:
    Path(f"{library}.json").write_text(json.dumps(losses))
