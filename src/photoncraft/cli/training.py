"""The commands retrain and pretrain."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from photoncraft.cli import options as shared
from photoncraft.cli.console import complain, say, with_bar
from photoncraft.errors import InputError
from photoncraft.files import check_writable, staged, unchanged
from photoncraft.settings import DEFAULT_MODEL
from photoncraft.training.patchcraft.settings import DEFAULT_COUNT, DEFAULT_SECONDS, RetrainSettings

ModelOutput = Annotated[
    Path, Option("--output", "-o", help="The model file to write (.safetensors).")
]


def retrain(
    context: Context,
    inputs: shared.Inputs,
    output: ModelOutput,
    axes: shared.Axes = None,
    model: shared.ModelName = DEFAULT_MODEL,
    noise: shared.Noise = None,
    dark: shared.Dark = None,
    s_min: Annotated[
        float | None,
        Option("--s-min", "--s_min", help="Drop pairs that score lower. By default automatic."),
    ] = None,
    seconds: Annotated[
        float | None, Option(help=f"How long to train. By default {DEFAULT_SECONDS}.")
    ] = None,
    steps: Annotated[int | None, Option(help="Train this many steps instead, repeatably.")] = None,
    recipe: Annotated[str, Option(help="photons, or paper for the literal method.")] = "photons",
    count: Annotated[int, Option(help="The number of pairs.")] = DEFAULT_COUNT,
    patch: Annotated[
        int | None, Option(help="The patch size n. By default from the noise.")
    ] = None,
    box: Annotated[int | None, Option(help="The search box B. By default from the motion.")] = None,
    burst: Annotated[
        int | None, Option(help="Frames in a burst, the input included. By default up to 7.")
    ] = None,
    neighbours: Annotated[int, Option(help="Take one of this many nearest patches.")] = 1,
    seed: shared.Seed = 0,
    device: shared.Device = "auto",
    overwrite: shared.Overwrite = False,
) -> None:
    """Retrain a model on noisy time-lapses. A histogram of the pairs' scores is saved beside it."""
    from photoncraft.batch.inputs import find_inputs
    from photoncraft.checks import figures
    from photoncraft.training.patchcraft.pairs import crafting
    from photoncraft.training.patchcraft.retraining import Retraining

    shared.refuse_together(seconds=seconds, steps=steps)
    settings = shared.settings_from(context, RetrainSettings)
    stacks = [stack for source in find_inputs(inputs, output, axes) for stack in source.open()]
    if not stacks:
        raise InputError(f"There are no images in {', '.join(map(str, inputs))}.")
    sources = [source for stack in stacks for source in stack.sources]
    protected = sources + shared.files_behind(settings, noise)
    picture = output.with_name(f"{output.stem}_histogram.png")
    for path in (output, picture):
        check_writable(path, overwrite=overwrite, inputs=protected)

    for stack in stacks:
        for note in stack.notes:
            complain(f"{stack.name} {note}.")
    pairs = with_bar(unchanged(crafting(list(stacks), settings), sources))
    for caution in pairs.cautions():
        complain(str(caution))
    retrained = with_bar(Retraining(pairs, settings).run())
    retrained.save(output, overwrite=overwrite)
    with staged(picture, overwrite=overwrite) as draft:
        draft.write_bytes(figures.retraining(retrained.card["retraining"]))
    say(retrained.verdict, f"Saved {output} and {picture.name}")


def pretrain(
    recipe: Annotated[str, Argument(help="A shipped model's name, or refit.", show_default=False)],
    data: Annotated[list[Path], Option(help="A folder of clean images. May be repeated.")],
    output: ModelOutput,
    steps: Annotated[int | None, Option(help="By default the recipe's.")] = None,
    minutes: Annotated[
        float | None, Option(help="Train for this long instead of a number of steps.")
    ] = None,
    batch: Annotated[
        int | None, Option(help="Crops in a step. By default the recipe's, which suits a CPU.")
    ] = None,
    rate: Annotated[
        float | None, Option(help="The peak learning rate. By default the recipe's.")
    ] = None,
    start: Annotated[
        str | None, Option(help="A model to start from. By default from scratch.")
    ] = None,
    seed: shared.Seed = 0,
    device: shared.Device = "auto",
    overwrite: shared.Overwrite = False,
) -> None:
    """Train a shipped model's recipe on clean images. Run it again to resume if it is stopped."""
    from photoncraft.training.pretraining.pretrain import pretraining

    check_writable(output, overwrite=overwrite, inputs=shared.model_files(start))
    checkpoint = output.with_name(f"{output.name}.checkpoint")
    task = pretraining(
        recipe,
        data,
        steps=steps,
        minutes=minutes,
        batch=batch,
        rate=rate,
        start=start,
        checkpoint=checkpoint,
        seed=seed,
        device=device,
    )
    with_bar(task).save(output, overwrite=overwrite)
    checkpoint.unlink(missing_ok=True)
    say(f"Saved {output}")
