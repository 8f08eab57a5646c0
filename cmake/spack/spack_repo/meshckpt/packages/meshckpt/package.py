from spack.package import conflicts, depends_on, license, variant, version
from spack_repo.builtin.build_systems.cmake import CMakePackage


class Meshckpt(CMakePackage):  # type: ignore[misc]
    """Sharded checkpoints for MPI training jobs, in parallel HDF5. Build it from a checkout, with `spack dev-build`."""

    has_code = False

    license("Apache-2.0")

    version("0.6.2")

    variant("cuda", default=False, description="Save and restore tensors in GPU memory")
    variant("nccl", default=False, description="Exchange GPU tensors with NCCL")
    variant("examples", default=True, description="Install meshckpt-bench and meshckpt-train")
    conflicts("+nccl", when="~cuda")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("cmake@3.25:", type="build")
    depends_on("cli11@2.1:", type="build")
    depends_on("nlohmann-json@3.10:", type="build")
    depends_on("mpi@3:")
    depends_on("hdf5@1.10: +mpi")
    depends_on("fmt@8: +shared")
    depends_on("xxhash@0.8:")
    depends_on("cuda@12:", when="+cuda")
    depends_on("nccl@2.14:", when="+nccl")

    def cmake_args(self) -> list[str]:
        return [self.define_from_variant(f"MESHCKPT_{name.upper()}", name) for name in ("cuda", "nccl", "examples")]
