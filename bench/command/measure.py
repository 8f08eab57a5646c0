"""Measures the meshckpt command: verify beside a raw cold read, show on many tensors, and the memory of each command.

It needs only the standard library, and free space for three times --gib.
"""

import argparse
import contextlib
import errno
import io
import json
import mmap
import os
import statistics
import struct
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

MIB = 1 << 20
READ_THREADS = 4


def write_safetensors(path: Path, sizes: Sequence[int]) -> None:
    """A bfloat16 tensor of random bits for each size in bytes."""
    header, end = {}, 0
    for number, size in enumerate(sizes):
        header[f"layers.{number}.weight"] = {"dtype": "BF16", "shape": [size // 2], "data_offsets": [end, end + size]}
        end += size
    text = json.dumps(header).encode()
    noise = os.urandom(MIB)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for done in range(0, end, MIB):
            file.write(noise[: end - done])


def run(*words: str | Path) -> tuple[float, float]:
    """The seconds that a program takes, and its peak resident memory in MiB."""
    began = time.perf_counter()
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, words)
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def drop_from_cache(file: Path) -> None:
    with file.open("rb") as cached:
        os.fsync(cached.fileno())
        os.posix_fadvise(cached.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cold_seconds(file: Path, *words: str | Path) -> float:
    drop_from_cache(file)
    return run(*words)[0]


def has_direct_io(file: Path) -> bool:
    try:
        os.close(os.open(file, os.O_RDONLY | os.O_DIRECT))
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return False
    return True


def threaded_read_seconds(file: Path, flags: int) -> float:
    """A cold read on as many threads as verify has, each into a buffer of huge pages."""
    offsets = range(0, file.stat().st_size, 8 * MIB)

    def read_piece(thread: int) -> None:
        piece = offsets[len(offsets) * thread // READ_THREADS : len(offsets) * (thread + 1) // READ_THREADS]
        with (
            io.FileIO(os.open(file, os.O_RDONLY | flags)) as opened,
            mmap.mmap(-1, offsets.step, flags=mmap.MAP_PRIVATE) as buffer,
        ):
            with contextlib.suppress(OSError):  # a kernel without huge pages
                buffer.madvise(mmap.MADV_HUGEPAGE)
            for offset in piece:
                os.preadv(opened.fileno(), [buffer], offset)

    drop_from_cache(file)
    began = time.perf_counter()
    with ThreadPoolExecutor(READ_THREADS) as pool:
        list(pool.map(read_piece, range(READ_THREADS)))
    return time.perf_counter() - began


def medians(trials: dict[str, Callable[[], float]], repeats: int) -> dict[str, float]:
    """Runs the trials interleaved, and prints each one's median and spread."""
    names = list(trials)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(repeats):
        for name in names:
            seconds[name].append(trials[name]())
        names.append(names.pop(0))  # so that none always follows the same other
    for name, times in seconds.items():
        print(f"{name}: {statistics.median(times):.3f} s ({min(times):.3f} to {max(times):.3f})")
    return {name: statistics.median(times) for name, times in seconds.items()}


def measure_large(meshckpt: Path, work: Path, mib: int, repeats: int) -> None:
    """Half of the bytes are in one tensor, and half in tensors of 8 MiB."""
    source, saved = work / "large.safetensors", work / "large"
    write_safetensors(source, [mib // 2 * MIB] + [8 * MIB] * (mib // 16))
    commands: list[list[str | Path]] = [
        ["import", source, saved],
        ["verify", saved],
        ["diff", saved, source],
        ["export", saved, work / "shards"],
        ["show", saved, "layers.0", "--stats"],
    ]
    for words in commands:
        print(f"{words[0]} of {mib} MiB: {run(meshckpt, *words)[1]:.0f} MiB of memory")

    file = saved / "state.h5"
    raw_read = ["dd", f"if={file}", "of=/dev/null", "status=none"]
    trials = {
        "raw cold read, 1 MiB at a time": lambda: cold_seconds(file, *raw_read, "bs=1M"),
        "raw cold read, 8 MiB at a time": lambda: cold_seconds(file, *raw_read, "bs=8M"),
        f"raw cold read, {READ_THREADS} threads": lambda: threaded_read_seconds(file, 0),
    }
    if has_direct_io(file):
        trials["raw direct read, 8 MiB at a time"] = lambda: cold_seconds(file, *raw_read, "bs=8M", "iflag=direct")
        trials[f"raw direct read, {READ_THREADS} threads"] = lambda: threaded_read_seconds(file, os.O_DIRECT)
    else:
        print("the direct reads are left out: the file system has no O_DIRECT")
    trials["cold verify"] = lambda: cold_seconds(file, meshckpt, "verify", saved)
    *raw, verify = medians(trials, repeats).values()
    print(f"verify takes {verify / min(raw):.2f} times the fastest raw read")


def measure_many(meshckpt: Path, work: Path, tensors: int, repeats: int) -> None:
    source, saved = work / "many.safetensors", work / "many"
    write_safetensors(source, [1024] * tensors)
    commands: list[list[str | Path]] = [["import", source, saved], ["verify", saved], ["show", saved, "--json"]]
    for words in commands:
        seconds, memory = run(meshckpt, *words)
        print(f"{words[0]} of {tensors} tensors: {seconds:.2f} s, {memory:.0f} MiB of memory")
    medians(
        {f"cold show of {tensors} tensors": lambda: cold_seconds(saved / "state.h5", meshckpt, "show", saved)}, repeats
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--meshckpt", type=Path, default=Path("build/bin/meshckpt"), help="the program")
    parser.add_argument("--dir", type=Path, help="a folder on the storage to measure")
    parser.add_argument("--gib", type=float, default=2, help="the size of the large checkpoint")
    parser.add_argument("--tensors", type=int, default=20_000, help="how many tensors the other checkpoint has")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.dir) as work:
        measure_large(options.meshckpt, Path(work), int(options.gib * 1024), options.repeats)
        measure_many(options.meshckpt, Path(work), options.tensors, options.repeats)


if __name__ == "__main__":
    main()
