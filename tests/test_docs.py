import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import typer
from simulation import filmed, still_movie

import photoncraft as pc
from photoncraft.cli import app, main

ROOT = Path(__file__).parents[1]
PAGES = {
    path.name: path.read_text("utf-8")
    for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
}
EXAMPLES = {
    name: found
    for name, text in PAGES.items()
    if (found := re.findall(r"```(python|sh)\n(.*?)```", text, re.S))
}


@pytest.mark.parametrize("page", EXAMPLES)
@pytest.mark.slow
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("cells.tif", "night/control.tif", "night/treated.tif")):
        pc.write(name, filmed(still_movie(8, shape=(64, 64)), seed), axes="TYX")
    pc.write("dark.tif", filmed(np.zeros((8, 64, 64))), axes="TYX")
    names = {}
    for language, code in EXAMPLES[page]:
        if language == "python":
            exec(code, names)
        for line in code.splitlines() if language == "sh" else ():
            command, _, redirected = line.partition(" > ")
            capsys.readouterr()
            assert main(shlex.split(command)[1:]) == 0, line
            if redirected:
                Path(redirected).write_text(capsys.readouterr().out)


def test_the_reference_names_every_public_name_and_flag():
    commands = typer.main.get_command(app).commands.values()
    flags = {
        option.opts[0]
        for command in commands
        for option in command.params
        if option.opts[0].startswith("--")
    }
    assert [word for word in (*pc.__all__, *flags) if f"`{word}" not in PAGES["reference.md"]] == []
