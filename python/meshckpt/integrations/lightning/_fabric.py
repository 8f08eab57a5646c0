from __future__ import annotations

from collections.abc import Callable, Mapping, MutableMapping
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from lightning.fabric import strategies
from lightning.fabric.utilities.types import _Stateful
from lightning.fabric.wrappers import _FabricDataLoader, _FabricModule, _FabricOptimizer, _unwrap_objects
from torch.nn.parallel import DistributedDataParallel

from ..._engine import restore
from ..._errors import Error
from ..._objects.values import is_plain
from ..._options import CheckpointerOptions, RestoreOptions
from ..._reader import PathLike
from .._rank_0 import from_rank_0
from ._links import steps_in
from ._reading import is_lightnings, mesh_for, open_together, read_whole, top_key
from ._run import Run, check_options, load_named, load_newest, run_folder
from ._support import require_served

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

State = MutableMapping[str, Any]
Filters = Mapping[str, Callable[[str, Any], bool]]


class FabricCheckpoints:
    """Until it is closed, `fabric.save` and `fabric.load` go through meshckpt. All calls are collective.

    `fabric.save(path, state)` saves in the background, within `dir`. `path` is a symbolic link, which appears once the
    checkpoint is durable. A checkpoint stays while a link leads to it, and so do the newest two.
    """

    def __init__(self, fabric: Any, dir: PathLike, **options: Unpack[CheckpointerOptions]) -> None:
        """Make it after `fabric.launch()`, and before a `DataLoader` forks its workers."""
        require_served(fabric.strategy, strategies)
        if "save" in vars(fabric):
            raise Error("invalid_argument", "this Fabric has FabricCheckpoints already: close them first")
        fabric._validate_launched()
        check_options(options)
        self._fabric = fabric
        self._mesh = mesh_for(fabric.world_size)
        self._run = Run(run_folder(dir), self._mesh, options)
        self._last = Path(dir).expanduser().resolve() / "last.ckpt"
        self._keys_to_resume: set[str] = set()
        self._is_open = True
        fabric.save, fabric.load = self._save, self._load

    def resume(self, state: State, **options: Unpack[RestoreOptions]) -> bool:
        """Fills `state` from the newest good checkpoint that has all of it. False if `dir` has no checkpoint yet.

        `options` are those of `meshckpt.restore`.
        """
        self._keys_to_resume = set(state)
        self._run.wait()
        folder = self._run.folder
        if not from_rank_0(self._mesh, f"resume from {folder}", lambda: steps_in(folder)):
            return False
        load_newest(self._mesh, folder, lambda path: self._fill(path, state, True, options), self._run)
        return True

    def preempted(self, state: State) -> bool:
        """Call it after every step. After SIGTERM or SIGUSR1 on any rank, it saves `state` and is true on all ranks.

        That checkpoint is durable by then. It is named `last.ckpt`, in `dir`.
        """
        return self._run.save_if_preempted(lambda: _unwrapped(state), [str(self._last)])

    def wait(self) -> None:
        """Returns once the last `fabric.save` is durable and its path is there."""
        self._run.wait()

    def close(self) -> None:
        """Waits likewise, and gives Fabric its own methods back. A second call does nothing."""
        if self._release():
            self._run.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, raised: BaseException | None, trace: TracebackType | None
    ) -> None:
        if raised is None:
            self.close()
        elif self._release():
            self._run.close_after(raised)

    def _release(self) -> bool:
        was_open, self._is_open = self._is_open, False
        if was_open:
            del self._fabric.save, self._fabric.load
        return was_open

    def _save(self, path: PathLike, state: State, filter: Filters | None = None) -> None:
        def check() -> None:
            if "://" in str(path):
                raise Error("unsupported", "meshckpt writes to file systems, and this is a URL")
            if unknown := sorted((filter or {}).keys() - state.keys()):
                raise Error("invalid_argument", f"the state has no {', '.join(unknown)} to filter")

        self._mesh.together(f"save {path}", check)
        is_resumable = not filter and self._keys_to_resume <= state.keys()
        self._run.save(lambda: _filtered(_unwrapped(state), filter or {}), [path], [], is_resumable)

    def _load(
        self,
        path: PathLike,
        state: State | None = None,
        strict: bool = True,
        *,
        weights_only: bool | None = None,
        **options: Unpack[RestoreOptions],
    ) -> dict[str, Any]:
        self._run.wait()
        found, is_theirs = from_rank_0(self._mesh, f"restore {path}", lambda: (str(path), is_lightnings(path)))
        if is_theirs:
            return type(self._fabric).load(self._fabric, found, state, strict, weights_only=weights_only)
        return load_named(self._mesh, Path(found), lambda it: self._fill(it, state or {}, strict, options, True), None)

    def _fill(
        self, path: Path, state: State, strict: bool, options: RestoreOptions, with_rest: bool = False
    ) -> dict[str, Any]:
        """As in Fabric, plain data is replaced whatever it holds now, and what `state` does not ask for is returned."""
        reader = open_together(self._mesh, path)
        stored = set(map(top_key, reader))
        may_lack = not strict or options.get("may_be_missing") or options.get("adapters")
        if (missing := sorted(state.keys() - stored)) and not may_lack:
            raise Error("mismatch", f"it has no {', '.join(missing)}", action=f"restore {path}")
        live = {key: it for key, it in _unwrapped(state).items() if not is_plain(it)}
        whole = stored - live.keys() if with_rest else state.keys() - live.keys()
        if state and isinstance(
            self._fabric.strategy, strategies.ModelParallelStrategy
        ):  # those may not fit in one process
            whole -= set(map(top_key, reader.tensors)) - state.keys()
        rest = read_whole(self._mesh, path, reader, lambda name: top_key(name) in whole)
        if live:
            wanted = options.get("filter") or (lambda _: True)
            given: Any = {
                "validation": "exact_up_to_dtype" if strict else "contains_state_up_to_dtype",
                "may_be_missing": [] if strict else ["*"],
                **options,
                "filter": lambda name: top_key(name) in live and wanted(name),
            }
            filled = restore(path, live, mesh=self._mesh, **given).tree
            state.update({key: filled[key] for key in live if not _is_wrapper(state[key])})
        state.update({key: rest.pop(key) for key in state.keys() & rest.keys()})
        return rest


def _is_wrapper(item: Any) -> bool:
    return isinstance(getattr(item, "_orig_mod", item), _FabricModule | _FabricOptimizer | _FabricDataLoader)


def _unwrapped(state: State) -> dict[str, Any]:
    """Fabric's own function would also copy each container and dataclass, and those are to be filled in place."""
    return {key: _unwrap_objects(it) if _is_wrapper(it) else it for key, it in state.items()}


def _filtered(state: dict[str, Any], filters: Filters) -> dict[str, Any]:
    for key, keeps in filters.items():
        item = state[key].module if isinstance(state[key], DistributedDataParallel) else state[key]
        entries = item.state_dict() if isinstance(item, _Stateful) else item
        if isinstance(entries, dict):
            state[key] = {name: it for name, it in entries.items() if keeps(name, it)}
    return state
