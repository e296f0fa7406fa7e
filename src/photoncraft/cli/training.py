"""retrain and pretrain."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from photoncraft.cli import options as shared
from photoncraft.cli.console import say, with_bar
from photoncraft.files import check_writable, staged
from photoncraft.settings import DEFAULT_MODEL

ModelOutput = Annotated[
    Path, Option("--output", "-o", help="The model file to write (.safetensors).")
]


def retrain(
    inputs: shared.Inputs,
    output: ModelOutput,
    axes: shared.Axes = None,
    model: shared.ModelName = DEFAULT_MODEL,
    noise: shared.Noise = None,
    s_min: Annotated[
        float | None,
        Option("--s-min", "--s_min", help="Drop pairs that score lower. By default automatic."),
    ] = None,
    seconds: Annotated[float, Option(help="How long to train.")] = 60,
    steps: Annotated[int | None, Option(help="Train this many steps instead, repeatably.")] = None,
    recipe: Annotated[str, Option(help="photons, or paper for the literal method.")] = "photons",
    count: Annotated[int, Option(help="The number of pairs.")] = 2000,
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
    """Retrain a model on noisy time-lapses. The histogram of pair scores is saved beside it as a PNG."""
    from photoncraft.batch.inputs import expand
    from photoncraft.checks import figures
    from photoncraft.io.reading import read_all
    from photoncraft.training.patchcraft.retraining import retraining

    stacks = [stack for path in expand(inputs, output) for stack in read_all(path)]
    picture = output.with_name(f"{output.stem}_histogram.png")
    for path in (output, picture):
        check_writable(
            path,
            overwrite=overwrite,
            inputs=[source for stack in stacks for source in stack.sources],
        )
    options = shared.loaded(
        axes=axes, noise=noise, recipe=recipe, count=count, patch=patch, box=box, burst=burst
    )
    options |= {"neighbours": neighbours, "device": device}
    retrained = with_bar(
        retraining(
            stacks, model=model, s_min=s_min, seconds=seconds, steps=steps, seed=seed, **options
        )
    )
    retrained.save(output, overwrite=overwrite)
    with staged(picture, overwrite=overwrite) as draft:
        draft.write_bytes(figures.retraining(retrained.card["retraining"]))
    say(f"{retrained.verdict}\nSaved {output} and {picture.name}")


def pretrain(
    recipe: Annotated[str, Argument(help="A shipped model's name.", show_default=False)],
    data: Annotated[list[Path], Option(help="A folder of clean images. May be repeated.")],
    output: ModelOutput,
    steps: Annotated[int | None, Option(help="By default the recipe's.")] = None,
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
    """Train a shipped model's recipe on clean images. Run it again to resume after an interruption."""
    from photoncraft.training.pretraining.pretrain import pretraining

    check_writable(output, overwrite=overwrite)
    checkpoint = output.with_name(f"{output.name}.checkpoint")
    task = pretraining(
        recipe,
        data,
        steps=steps,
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
