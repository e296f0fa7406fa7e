"""The Denoise dock's state as a command line."""

from dataclasses import replace

from photoncraft.gui import commands
from photoncraft.gui.docks.denoise.state import DenoiseState


def command_for(state: DenoiseState) -> str:
    """The command line that does what a run would."""
    image = state.image
    assert image is not None
    assert state.denoiser is not None
    settings = state.settings
    options: dict[str, object] = dict(state.denoiser.settings.record())
    options["model"] = commands.model_argument(settings.model)
    options["no_align"] = not options.pop("align")
    options |= commands.camera_options(settings.noise, settings.dark)
    options["dtype"] = state.run_output_type
    selection = state.selection
    tag = image.tag
    if tag and tag.channel_axis is not None and len(image.layers) < tag.shape[tag.channel_axis]:
        # The file has channels whose layers were deleted.
        in_file = image.channel_numbers
        chosen = selection.channels or range(len(in_file))
        selection = replace(selection, channels=tuple(in_file[channel] for channel in chosen))
        options["axes"] = None
    options |= selection.options()
    return commands.command("denoise", [commands.input_of(image)], "OUTPUT.tif", options)
