"""Drawing a training's learning curves as SVG."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib import style
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

_MOST_NAMED = 40
"""The legend names no more curves than this, in columns of half as many."""
_STYLE: dict[str, Any] = {
    "font.size": 9,
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "grid.color": "#e1e1da",
    "legend.frameon": False,
    # Names are the user's, so they are neither read as mathematics nor drawn as outlines.
    "text.parse_math": False,
    "svg.fonttype": "none",
    # The same curves give the same file.
    "svg.hashsalt": "rollyard",
}


def curves_svg(curves: Mapping[str, Sequence[tuple[float, float]]]) -> str:
    """Return a chart of return against steps, with a line for each named list of points."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        # The reader's own fonts draw the text.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure(figsize=(6.4, 3.2))
        axes = figure.add_subplot(xlabel="steps", ylabel="return")
        for number, points in enumerate(curves.values()):
            marker = "o" if len(points) == 1 else ""
            axes.plot(*zip(*points, strict=True), marker=marker, gid=f"curve-{number}")
        axes.set_xlim(left=0)
        axes.locator_params("x", integer=True)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if names := [*curves][:_MOST_NAMED]:
            columns = 1 if len(names) <= _MOST_NAMED // 2 else 2
            lines = axes.lines[: len(names)]
            axes.legend(lines, names, loc="upper left", bbox_to_anchor=(1, 1), ncols=columns)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", bbox_inches="tight", metadata={"Date": None})
    return svg.getvalue()
