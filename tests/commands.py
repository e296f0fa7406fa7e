"""Running the command line in a scratch folder."""

import shlex
from pathlib import Path
from typing import NamedTuple

import pytest
from simulation import filmed, still_movie

import photoncraft as pc
from photoncraft.cli import main


class Ran(NamedTuple):
    status: int
    out: str
    errors: list[str]


@pytest.fixture(name="run")
def command_runner(capsys, tmp_path, monkeypatch):
    """Takes a line as a shell would split it, and then any words that must stay whole."""
    monkeypatch.chdir(tmp_path)

    def run(line, *words):
        status = main([*shlex.split(line), *map(str, words)])
        out, errors = capsys.readouterr()
        return Ran(status, out, errors.splitlines())

    return run


def save(path, seed=0, gain=2, frames=4):
    """A small time-lapse from an sCMOS camera."""
    counts = filmed(still_movie(frames, 20, (32, 32)), seed, gain)
    pc.write(path, counts, axes="TYX", overwrite=True)
    return counts


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
