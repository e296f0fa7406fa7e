"""Rows of square pictures, as large as the dock allows."""

from collections.abc import Sequence

import numpy as np
from qtpy.QtCore import QRect, QSize, Qt
from qtpy.QtGui import QImage, QPainter, QPaintEvent, QResizeEvent
from qtpy.QtWidgets import QSizePolicy, QWidget

from photoncraft.gui.widgets.controls import SPACING, row, text

LEAST_SIDE = 150  # pixels: lost structure cannot be judged in less
Levels = tuple[float, float]  # the values that are shown as black and as white


def headings(*titles: str) -> QWidget:
    """A title over each pane of a row."""
    labels = [text(title) for title in titles]
    for label in labels:
        label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        label.setWordWrap(False)
        label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
    return row(*labels)


class Panes(QWidget):
    """One row of pictures. Pixels are enlarged as squares, so that noise looks like itself."""

    def __init__(self, count: int, tooltip: str) -> None:
        super().__init__()
        self.frames: Sequence[np.ndarray] = ()
        self._count = count
        self._pictures: list[QImage] = []
        self.setToolTip(tooltip)
        self.setMinimumSize(count * (LEAST_SIDE + SPACING) - SPACING, LEAST_SIDE)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)

    @property
    def side(self) -> int:
        """Of each picture, in pixels."""
        return min(self._column_width, self.height())

    @property
    def _column_width(self) -> int:
        return (self.width() + SPACING) // self._count - SPACING

    def show_frames(self, frames: Sequence[np.ndarray], levels: Sequence[Levels]) -> None:
        """Frames are (colours, Y, X). With none, the row is emptied."""
        self.frames = frames
        self._pictures = list(map(_picture, frames, levels))
        self.update()

    def sizeHint(self) -> QSize:
        """The least size, from which the row grows with the dock."""
        return self.minimumSize()

    def resizeEvent(self, event: QResizeEvent | None) -> None:
        """Leave to the plots what height squares cannot use."""
        self.setMaximumHeight(max(self._column_width, LEAST_SIDE))

    def paintEvent(self, event: QPaintEvent | None) -> None:
        """Draw each picture in the middle of its column."""
        side = self.side
        with QPainter(self) as painter:
            for number, picture in enumerate(self._pictures):
                left = number * (self._column_width + SPACING) + (self._column_width - side) // 2
                painter.drawImage(QRect(left, 0, side, side), picture)


def _picture(frame: np.ndarray, levels: Levels) -> QImage:
    low, high = levels
    scaled = np.nan_to_num((frame - low) / ((high - low) or 1)).clip(0, 1)
    planes = np.broadcast_to(255 * scaled, (3, *frame.shape[1:]))
    pixels = np.moveaxis(planes, 0, -1).round().astype("u1", order="C")
    height, width, _ = pixels.shape
    return QImage(pixels.tobytes(), width, height, 3 * width, QImage.Format.Format_RGB888).copy()
