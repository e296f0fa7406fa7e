"""The command doctor."""

from typer import Exit

from photoncraft.cli import options as shared
from photoncraft.cli.console import say


def doctor(device: shared.Device = "auto") -> None:
    """Print versions and the device, and compare a GPU's result and speed with the CPU's."""
    from photoncraft.devices import choose_device
    from photoncraft.doctor import compare_devices, idle_gpu_advice, versions

    say(*(f"{name}: {version}" for name, version in versions().items()))
    if idle_gpu_advice():
        say(idle_gpu_advice())
    say(f"Device: {choose_device(device)}")
    comparison = compare_devices(device)
    say(*comparison.sentences())
    raise Exit(0 if comparison.agrees else 1)
