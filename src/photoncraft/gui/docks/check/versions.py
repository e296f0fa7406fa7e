"""Which is on the screen: a raw image, or one of its results. Needs no Qt."""

from napari.layers import Image

from photoncraft.gui.state import Provenance, Session


def shown_alone(session: Session, provenance: Provenance) -> bool:
    """Whether some of a result is visible, and nothing else that stands for its raw layers."""
    own = provenance.denoised.values()
    visible = [layer for layer in _versions(session, provenance) if layer.visible]
    return bool(visible) and all(layer in own for layer in visible)


def is_being_replaced(session: Session, provenance: Provenance) -> bool:
    """Whether a newer result, whose layers come one by one, has begun to take its place."""
    known = [layer for result in session.results for layer in result.denoised.values()]
    shown = [layer for layer in _versions(session, provenance) if layer.visible]
    return any(layer not in known and layer not in provenance.denoised for layer in shown)


def show_version(session: Session, provenance: Provenance, is_raw: bool) -> None:
    """Show only a result, or only its raw layers. A channel that is switched off stays off."""
    is_all_hidden = not any(layer.visible for layer in _versions(session, provenance))
    for raw, denoised in provenance.denoised.items():
        versions = session.versions_of(raw)
        wanted = raw if is_raw else denoised
        wanted.visible = is_all_hidden or any(layer.visible for layer in versions)
        for layer in versions:
            if layer is not wanted:
                layer.visible = False


def _versions(session: Session, provenance: Provenance) -> list[Image]:
    return [layer for raw in provenance.denoised for layer in session.versions_of(raw)]
