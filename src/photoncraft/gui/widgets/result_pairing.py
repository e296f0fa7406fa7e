"""Making results that were opened from files known to the session."""

from functools import partial

from qtpy.QtCore import QObject, Signal

from photoncraft.gui.composite import Composite
from photoncraft.gui.overlays import placement_of_part
from photoncraft.gui.reopened import Match, matching
from photoncraft.gui.state import Provenance
from photoncraft.gui.widgets.dock import Dock
from photoncraft.gui.workers import Worker


class ResultPairing(QObject):
    """Pairs each saved result with its raw image once both are open, and says what is missing."""

    status_changed = Signal(str)

    def __init__(self, dock: Dock) -> None:
        super().__init__(dock)
        self._dock = dock
        self._worker = Worker(self)
        self._tried: set[tuple[Composite, Composite]] = set()  # results, and raw images
        self._notes: dict[Composite, str] = {}
        dock.follow_layers(self._layers_changed)
        dock.soon(self._pair_next)

    def _layers_changed(self, _: object) -> None:
        self._dock.soon(self._pair_next)

    def _pair_next(self) -> None:
        session = self._dock.session
        images = session.images()
        self._tried = {pair for pair in self._tried if all(image in images for image in pair)}
        self._notes = {image: note for image, note in self._notes.items() if image in images}
        paired = {layer for result in session.results for layer in result.denoised.values()}
        lone = [image for image in images if image.is_result and image.first not in paired]
        words = [self._notes.get(image) or _request(image) for image in lone]
        words += [note for image, note in self._notes.items() if image not in lone]
        self.status_changed.emit(" ".join(words))
        if self._worker.is_busy:
            return
        for result in lone:
            candidates = [raw for raw in session.raw_images() if (result, raw) not in self._tried]
            if candidates:
                self._start(result, candidates)
                return

    def _start(self, result: Composite, candidates: list[Composite]) -> None:
        self.status_changed.emit(f"Looking for the raw data of {result.name}…")
        self._tried |= {(result, raw) for raw in candidates}
        snapshots = [raw.snapshot() for raw in candidates]
        task = matching(result.snapshot(), snapshots, list(self._dock.session.models))
        self._worker.start(task, partial(self._pair, result, candidates), self._layers_changed)

    def _pair(self, result: Composite, candidates: list[Composite], match: Match | None) -> None:
        self._dock.soon(self._pair_next)
        if match is None:
            return
        raw = candidates[match.index]
        if not (raw.is_in(self._dock.viewer) and result.is_in(self._dock.viewer)):
            return
        indices = match.selection.indices(match.denoiser.layout)
        raw_layers = raw.layers_among(indices)
        if len(raw_layers) != len(result.layers) or raw.first.ndim != result.first.ndim:
            self._notes[result] = f"Open {result.name} and {raw.name} with the same reader."
            return
        denoised = dict(zip(raw_layers, result.layers, strict=True))
        for raw_layer, layer in denoised.items():
            for name, value in placement_of_part(raw, raw_layer, indices).items():
                setattr(layer, name, value)
        self._notes.pop(result, None)
        if not match.is_reproduced:
            self._notes[result] = (
                f"{result.name} was made with a model, dark frames or a version that is not at "
                "hand, so the maps and checks describe a fresh run, which differs from it."
            )
        self._dock.session.add_result(
            Provenance(
                result.name, raw, denoised, match.denoiser, match.result.data, match.selection
            )
        )


def _request(result: Composite) -> str:
    assert result.tag is not None
    name = result.tag.header["record"].get("input", {}).get("name")
    named = f", {name}," if name else ""
    return f"Open the raw data{named} to check {result.name}."
