"""Words in the upper corners of the canvas."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QHBoxLayout, QWidget

from photoncraft.gui.widgets.controls import text

STYLE = "background: black; color: white; font-size: 16pt; padding: 2px 6px"


class CornerLabels:
    """Qt draws them: napari's text overlays take a third of a second to first appear."""

    def __init__(self, canvas: QWidget) -> None:
        self.labels = (text(), text())
        layout = canvas.layout() or QHBoxLayout(canvas)
        assert isinstance(layout, QHBoxLayout)
        sides = (Qt.AlignmentFlag.AlignLeft, Qt.AlignmentFlag.AlignRight)
        for label, side in zip(self.labels, sides, strict=True):
            label.setWordWrap(False)
            label.setStyleSheet(STYLE)
            label.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
            layout.addWidget(label, alignment=side | Qt.AlignmentFlag.AlignTop)
            label.hide()

    def show(self, left: str, right: str) -> None:
        """Show these words. A corner with none is clear."""
        for label, words in zip(self.labels, (left, right), strict=True):
            label.setText(words)
            label.setVisible(bool(words))
