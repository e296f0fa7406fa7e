"""Limiting a run to some frames, a drawn rectangle or some channels."""

from dataclasses import replace

import numpy as np
from magicgui import widgets
from napari.layers import Shapes
from qtpy.QtWidgets import QCheckBox, QLabel, QSizePolicy, QWidget
from superqt import QFlowLayout

from photoncraft.data.axes import Layout
from photoncraft.data.regions import WHOLE, Region
from photoncraft.gui.composite import Composite
from photoncraft.gui.docks.denoise.state import DenoiseState
from photoncraft.gui.layer_data import channel_name
from photoncraft.gui.widgets.controls import Fold, button, column, form, row, set_quietly
from photoncraft.gui.widgets.dock import Dock
from photoncraft.gui.widgets.plots import AMBER
from photoncraft.inference.selection import ALL, EVERYTHING

TITLE = "Only a part"
WHOLE_FRAME = "The whole frame"
OUTLINE_SHARE = 1 / 250  # of the image's width: about two pixels of the screen


class SelectionPanel(QWidget):
    """Its title says what is left out, since that cannot be seen while it is folded."""

    def __init__(self, dock: Dock, state: DenoiseState) -> None:
        super().__init__()
        self._dock = dock
        self._state = state
        self._layout: Layout | None = None
        self._followed: Shapes | None = None
        self.first = widgets.SpinBox(tooltip="The first frame, as napari's slider counts.")
        self.last = widgets.SpinBox(
            tooltip="The last frame. Those beyond still serve as neighbours."
        )
        self.shapes = widgets.ComboBox(
            choices=self._shapes_choices,
            tooltip="The box round the last shape of a Shapes layer.",
        )
        self.draw = button("Draw", "Drag a rectangle on the image.", self._draw)
        self.draw.max_width = 60
        self.channels: list[QCheckBox] = []
        ticks = QWidget()
        self._channel_row = form({"Channels": ticks})
        self._channel_layout = QFlowLayout(ticks)
        self._channel_layout.setContentsMargins(0, 0, 0, 0)
        until = QLabel("to")
        until.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
        self._frames = form({"Frames": row(self.first, until, self.last)})
        self.fold = Fold(
            TITLE,
            "Denoise only some frames, a rectangle or some channels.",
            self._frames,
            form({"Region": row(self.shapes, self.draw)}),
            self._channel_row,
        )
        column(self.fold, holder=self)
        for box in (self.first, self.last):
            box.native.setKeyboardTracking(False)
            box.changed.connect(self._choose_frames)
        self.shapes.changed.connect(self._follow_shapes)
        dock.follow_layers(self._layers_changed)
        state.image_changed.connect(self._start_afresh)
        state.measured_changed.connect(self._show_layout)
        state.selection_changed.connect(self._show_title)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._layout = None
        self.setEnabled(False)
        self.shapes.value = WHOLE_FRAME

    def _show_layout(self) -> None:
        measured = self._state.measured
        if measured is None or measured.layout == self._layout:
            return
        self._layout = measured.layout
        self.setEnabled(True)
        frames = measured.layout.length(measured.layout.pooled_axis)
        self._frames.setVisible(frames > 1)
        with self.first.changed.blocked(), self.last.changed.blocked():
            for box in (self.first, self.last):
                box.min = 0
                box.max = frames - 1
            self.first.value = 0
            self.last.value = frames - 1
        count = measured.layout.length(measured.layout.find("C"))
        self._show_channels([channel_name(measured.stack, number) for number in range(count)])
        self._state.select(replace(EVERYTHING, region=self._region()))

    def _show_channels(self, names: list[str]) -> None:
        for box in self.channels:
            self._channel_layout.removeWidget(box)
            box.hide()
            box.deleteLater()
        self.channels = [QCheckBox(name.replace("&", "&&")) for name in names]
        for box in self.channels:
            box.setChecked(True)
            box.setToolTip("Denoise this channel.")
            box.toggled.connect(self._choose_channels)
            self._channel_layout.addWidget(box)
        self._channel_row.setVisible(len(names) > 1)

    def _choose_frames(self) -> None:
        first, last = sorted((self.first.value, self.last.value))
        is_all = first == 0 and last == self.last.max
        frames = ALL if is_all else slice(first, last + 1)
        self._state.select(replace(self._state.selection, frames=frames))

    def _choose_channels(self) -> None:
        chosen = tuple(number for number, box in enumerate(self.channels) if box.isChecked())
        for box in self.channels:
            box.setEnabled(len(chosen) > 1 or not box.isChecked())  # one must stay
        channels = None if len(chosen) == len(self.channels) else chosen
        self._state.select(replace(self._state.selection, channels=channels))

    def _shapes_choices(self, _: object = None) -> list[tuple[str, Shapes | str]]:
        layers = [layer for layer in self._dock.viewer.layers if isinstance(layer, Shapes)]
        return [(WHOLE_FRAME, WHOLE_FRAME), *((layer.name, layer) for layer in layers)]

    def _layers_changed(self, _: object) -> None:
        chosen = self.shapes.value
        with self.shapes.changed.blocked():
            self.shapes.reset_choices()
        if chosen not in self.shapes.choices:
            set_quietly(self.shapes, WHOLE_FRAME)
            self._follow_shapes()

    def _draw(self) -> None:
        image = self._state.image
        assert image is not None
        viewer = self._dock.viewer
        viewer.dims.ndisplay = 2
        if self._followed is None:
            self.shapes.value = viewer.add_shapes(
                name="Region to denoise",
                ndim=2,
                scale=image.first.scale[-2:],
                translate=image.first.translate[-2:],
                units=image.first.units[-2:],
                axis_labels=image.first.axis_labels[-2:],
                face_color="transparent",
                edge_color=AMBER,
                edge_width=OUTLINE_SHARE * image.shape[image.layer_axes[-1]],
            )
        viewer.layers.selection.active = self.shapes.value
        self.shapes.value.mode = "add_rectangle"

    def _follow_shapes(self) -> None:
        if self._followed is not None:
            self._dock.stop_listening(self._followed.events.data, self._choose_region)
        self._followed = self.shapes.value if isinstance(self.shapes.value, Shapes) else None
        if self._followed is not None:
            self._dock.listen(self._followed.events.data, self._choose_region)
        self._choose_region()

    def _choose_region(self, _: object = None) -> None:
        self._state.select(replace(self._state.selection, region=self._region()))

    def _region(self) -> Region:
        image = self._state.image
        shapes = self._followed
        if image is None or self._layout is None or shapes is None or not shapes.data:
            return WHOLE
        point = self._dock.viewer.dims.point
        corners = [(*point[: -shapes.ndim], *shapes.data_to_world(at)) for at in shapes.data[-1]]
        return _box_round(np.array(corners), image, self._layout)

    def _show_title(self) -> None:
        selection = self._state.selection
        parts = []
        if selection.frames != ALL:
            parts.append(f"frames {selection.frames.start} to {selection.frames.stop - 1}")
        if selection.region != WHOLE:
            height, width = (span.stop - span.start for span in selection.region)
            parts.append(f"{width} x {height} pixels")
        if selection.channels is not None:
            parts.append(f"{len(selection.channels)} of {len(self.channels)} channels")
        self.fold.set_title(f"Only {', '.join(parts)}" if parts else TITLE)


def _box_round(corners: np.ndarray, image: Composite, layout: Layout) -> Region:
    """The pixels within the box round points of the world. All of them, if it holds none."""
    pixels = np.array([image.first.world_to_data(corner) for corner in corners])
    spans = []
    for axis in layout.image:
        along = pixels[:, image.layer_axes.index(axis)]
        start = max(int(np.ceil(along.min())), 0)
        stop = min(int(np.floor(along.max())) + 1, layout.shape[axis])
        if stop <= start:
            return WHOLE
        spans.append(slice(start, stop))
    return spans[0], spans[1]
