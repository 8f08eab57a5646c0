"""Times meshckpt beside PyTorch DCP, Orbax and plain parallel HDF5, in interleaved runs."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

import report

HERE = Path(__file__).resolve().parent
LAYOUTS = ("fsdp", "tp", "dp")
DCP_PORT = 29517


class Comparison:
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self._arguments = arguments
        self._folder = folder
        self._output = folder / "figures.json"
        self._mpirun = ["mpiexec", "-n", str(arguments.ranks), "--bind-to", "none"]
        if arguments.hosts:
            self._mpirun += ["--host", ",".join(arguments.hosts)]
        self._model = [
            f"--model={arguments.model}",
            f"--scale-tensors={arguments.scale_tensors}",
            f"--scale-bytes={arguments.scale_bytes}",
        ]
        self._tensors = folder / "tensors.json"
        self._tensors.write_bytes(subprocess.check_output([arguments.bench, "describe", *self._model]))
        self._raw: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self._samples: report.Samples = {pair: defaultdict(lambda: defaultdict(list)) for pair in arguments.layouts}
        self.summary = ""

    def run_meshckpt(self) -> None:
        """With it run the raw baselines and plain HDF5."""
        saves, restores = zip(*(pair.split(":") for pair in self._arguments.layouts), strict=True)
        measured = ["raw", "save", "restore", *(["hdf5"] if "hdf5" in self._arguments.peers else [])]
        flags = [f"--save-layout={','.join(saves)}", f"--restore-layout={','.join(restores)}", "--repeats=1"]
        flags += [f"--part-files={self._arguments.part_files}"]
        flags += ["--writer=automatic,collective,direct", f"--dir={self._folder}", f"--json={self._output}"]
        flags += [f"--measure={','.join(measured)}" + (",stall" if self._arguments.stall else "")]
        flags += ["--warm-up"] if self._arguments.stall else []
        self._run([*self._mpirun, self._arguments.bench, *self._model, *flags])
        result = json.loads(self._output.read_text())
        for case in result["cases"]:
            contenders = self._samples[f"{case['save_layout']}:{case['restore_layout']}"]
            for figure in report.FIGURES:
                if figure in case and (figure != "stall" or case["writer"] == "automatic"):
                    contenders[f"meshckpt, {case['writer']}"][figure].append(case[figure])
                if f"hdf5_{figure}" in case:
                    contenders["plain HDF5"][figure].append(case[f"hdf5_{figure}"])
        for key, figure in {"raw_write": "save", "raw_read": "restore", "raw_read_direct": "restore"}.items():
            for way, seconds in result[f"{key}_samples"].items():
                self._raw[figure][f"{key} {way}"] += seconds
        self.summary = f"{result['model']}: {result['tensors']} tensors, {result['bytes'] / 2**20:.0f} MiB, "
        self.summary += f"{result['ranks']} ranks, {'cold' if result['cold'] else 'warm'} reads"

    def run_dcp(self) -> None:
        with tempfile.TemporaryDirectory() as meeting:
            hosts = self._arguments.hosts
            settings = {
                "RENDEZVOUS": f"tcp://{hosts[0]}:{DCP_PORT}" if hosts else f"file://{meeting}/ranks",
                "GLOO_SOCKET_IFNAME": self._arguments.interface,
                "OMP_NUM_THREADS": "1",
                "DCP_THREADS": str(self._arguments.dcp_threads),
            }
            exports = [flag for name, value in settings.items() for flag in ("-x", f"{name}={value}")]
            self._run_peer("PyTorch DCP", [*self._mpirun, *exports, sys.executable, str(HERE / "run_dcp.py")])

    def run_orbax(self) -> None:
        self._run_peer("Orbax", [sys.executable, str(HERE / "run_orbax.py")])

    def samples(self) -> report.Samples:
        fastest = {figure: min(ways.values(), key=median) for figure, ways in self._raw.items()}
        return {pair: {report.RAW: fastest, **contenders} for pair, contenders in self._samples.items()}

    def _run_peer(self, name: str, command: list[str]) -> None:
        flags = [f"--tensors={self._tensors}", f"--ranks={self._arguments.ranks}", f"--dir={self._folder}"]
        flags += [f"--json={self._output}", "--layouts", *self._arguments.layouts]
        self._run([*command, *flags, *(["--stall"] if self._arguments.stall else [])])
        for pair, figures in json.loads(self._output.read_text()).items():
            for figure, seconds in figures.items():
                self._samples[pair][name][figure].append(seconds)

    def _run(self, command: list[str]) -> None:
        self._output.unlink(missing_ok=True)
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def parse_arguments() -> argparse.Namespace:
    pairs = [f"{save}:{restore}" for save in LAYOUTS for restore in LAYOUTS]
    peers = ["dcp", "orbax", "hdf5"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--bench", default=str(HERE.parents[1] / "build/bin/meshckpt-bench"), help="the program")
    add("--model", default="llama-1b", help="as for meshckpt-bench, like the next two")
    add("--scale-tensors", type=float, default=1.0, help="multiplies the layers or tensors")
    add("--scale-bytes", type=float, default=1.0, help="multiplies the rows")
    add("--layouts", nargs="+", choices=pairs, default=["fsdp:fsdp", "tp:fsdp", "dp:dp"], metavar="SAVE:RESTORE")
    add("--peers", nargs="*", choices=peers, default=peers, help="who runs beside meshckpt")
    add("--ranks", type=int, choices=[1, 2, 4, 8], default=2, help="Orbax gets as many devices")
    add("--hosts", nargs="+", help="one for each rank, the first being this one; --dir must be shared by them")
    add("--interface", default="lo", help="the network interface by which DCP's ranks reach each other")
    add("--dcp-threads", type=int, default=int(os.environ.get("DCP_THREADS", "1")), help="its writer's thread_count")
    add("--part-files", type=int, default=1, help="meshckpt's storage option")
    add("--repeats", type=int, default=5, help="samples of each figure")
    add("--stall", action="store_true", help="time background saves too; every timed save then follows an earlier one")
    add("--dir", type=Path, default=Path(), help="work in a new folder in this one")
    add("--plot", type=Path, help="draw the figures into this SVG or PNG file")
    add("--json", type=Path, help="write every sample to this file")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    if arguments.hosts and (len(arguments.hosts) != arguments.ranks or "orbax" in arguments.peers):
        parser.error("--hosts needs one host for each of --ranks, and --peers without orbax, which runs in one process")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    arguments.dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="meshckpt-peers-", dir=arguments.dir) as folder:
        comparison = Comparison(arguments, Path(folder).resolve())
        peers = {"dcp": comparison.run_dcp, "orbax": comparison.run_orbax}
        runs = [comparison.run_meshckpt, *(run for name, run in peers.items() if name in arguments.peers)]
        for repeat in range(arguments.repeats):
            print(f"repeat {repeat + 1} of {arguments.repeats}", file=sys.stderr)
            for run in runs:
                run()
            runs.reverse()
    samples = comparison.samples()
    print(f"{comparison.summary}. Medians of {arguments.repeats}. In bold: the best peer's time over meshckpt's.\n")
    print(report.table(samples), flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(samples, indent=2) + "\n")
    if arguments.plot:
        report.plot(samples, comparison.summary, arguments.plot)


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"compare.py: {error}")
