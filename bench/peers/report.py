"""The table and the plot of a comparison."""

from pathlib import Path
from statistics import median

import matplotlib as mpl
from matplotlib.figure import Figure

# By pair of layouts, contender and figure: the seconds of each repeat.
Samples = dict[str, dict[str, dict[str, list[float]]]]

RAW = "raw bytes"
FIGURES = ("save", "restore", "stall")
COLOURS = {
    RAW: "#999999",
    "meshckpt, automatic": "#003f63",
    "meshckpt, collective": "#0072b2",
    "meshckpt, direct": "#56b4e9",
    "PyTorch DCP": "#d55e00",
    "Orbax": "#e69f00",
    "plain HDF5": "#009e73",
}


def _measured(samples: Samples) -> list[str]:
    return [name for name in FIGURES if any(name in one for all_ in samples.values() for one in all_.values())]


def _with_spread(seconds: list[float]) -> str:
    spread = f" ({min(seconds):#.3g}\N{EN DASH}{max(seconds):#.3g})" if len(seconds) > 1 else ""
    return f"{median(seconds):#.3g}{spread}"


def _lead(contenders: dict[str, dict[str, list[float]]], name: str, figure: str) -> str:
    """How many times faster than the best peer one of meshckpt's writers is."""
    peers = [
        median(figures[figure])
        for other, figures in contenders.items()
        if figure in figures and other != RAW and not other.startswith("meshckpt")
    ]
    if not peers or not name.startswith("meshckpt"):
        return ""
    lead = f"{min(peers) / median(contenders[name][figure]):#.3g}".rstrip(".")
    return f", **{lead}\N{MULTIPLICATION SIGN}**"


def _label(pair: str) -> str:
    return pair.replace(":", " → ")


def table(samples: Samples) -> str:
    figures = _measured(samples)
    rows = [["Layouts", "Library", *(f"{name.capitalize()}, s" for name in figures)], ["---"] * (2 + len(figures))]
    for pair, contenders in samples.items():
        for name in filter(contenders.__contains__, COLOURS):
            own = contenders[name]
            cells = [_with_spread(own[f]) + _lead(contenders, name, f) if f in own else "" for f in figures]
            rows.append([_label(pair), name, *cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def plot(samples: Samples, title: str, path: Path) -> None:
    figures = _measured(samples)
    page = Figure(figsize=(9, 1.2 + 1.5 * len(samples)), layout="constrained")
    grid = page.subplots(len(samples), len(figures), sharex="col", sharey=True, squeeze=False)
    for row, (pair, contenders) in zip(grid, samples.items(), strict=True):
        names = [name for name in COLOURS if name in contenders]
        for axes, figure in zip(row, figures, strict=True):
            for place, name in enumerate(names):
                if seconds := contenders[name].get(figure):
                    middle = median(seconds)
                    spread = [[middle - min(seconds)], [max(seconds) - middle]]
                    bar = axes.barh(-place, middle, xerr=spread, color=COLOURS[name], error_kw={"linewidth": 0.8})
                    axes.bar_label(bar, [f"{middle:#.3g}"], padding=3, fontsize=8)
            axes.set_yticks([-place for place in range(len(names))], names, fontsize=9)
            axes.set_title(f"{_label(pair)}: {figure}", fontsize=10, loc="left")
            axes.margins(x=0.2)
            axes.spines[["top", "right"]].set_visible(False)
    page.suptitle(title, fontsize=11)
    page.supxlabel("seconds: the median, with the least and the most", fontsize=9)
    path.parent.mkdir(parents=True, exist_ok=True)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "meshckpt"}):
        page.savefig(path, metadata={"Date": None})
