"""Panels placed in inches. Maps have known shapes, and a layout engine takes longer than they."""

from typing import Any

from matplotlib.figure import Figure

from preview_da.figures.captions import LITERAL

BAR = 0.13  # The thickness of a colour bar.
TICK_FONT = 9


class Page:
    """A `figure` of that many inches."""

    def __init__(self, width: float, height: float) -> None:
        self.width, self.height = width, height
        self.figure = Figure((width, height))
        self.figure.set_layout_engine("none")

    def panel(self, left: float, top: float, width: float, height: float, title: str = "") -> Any:
        """Axes whose upper left corner is that far from the page's."""
        bottom = self.height - top - height
        box = left / self.width, bottom / self.height, width / self.width, height / self.height
        axis = self.figure.add_axes(box)
        axis.tick_params(labelsize=TICK_FONT)
        axis.set_title(title, y=1, fontsize=11, **LITERAL)
        return axis
