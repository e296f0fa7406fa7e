import errno
import itertools
import os
import shutil
from pathlib import Path

import pytest

from photoncraft.errors import InputError
from photoncraft.files import check_destination, staged, unchanged
from photoncraft.progress import Progress, finish


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(path, text, is_store=False):
    if is_store:
        path.mkdir()
        path = path / ".zgroup"
    path.write_text(text)


def texts():
    return {path: path.read_text() for path in Path().rglob("*") if path.is_file()}


def refuse_renames(monkeypatch, refused):
    """As Windows does while a file is open. `refused` holds the numbers of the calls that fail."""
    calls = itertools.count()

    def refusing(rename):
        def attempt(source, target):
            if next(calls) in refused:
                raise PermissionError(errno.EACCES, "Access is denied")
            rename(source, target)

        return attempt

    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))


@pytest.mark.parametrize("can_copy", [True, False])
@pytest.mark.parametrize(
    ("is_store", "refused"),
    [(False, {0}), (False, range(9)), (True, {0}), (True, {1}), (True, {1, 2}), (True, range(9))],
)
def test_if_a_rename_fails_both_results_are_kept(is_store, refused, can_copy, monkeypatch):
    path = Path("result")
    put(path, "old", is_store)
    refuse_renames(monkeypatch, refused)
    if not can_copy:
        monkeypatch.setattr(shutil, "move", os.rename)
    with (
        pytest.raises(OSError, match="Access is denied") as failure,
        staged(path, overwrite=True) as draft,
    ):
        put(draft, "new", is_store)
    assert sorted(texts().values()) == ["new", "old"]
    for file, text in texts().items():
        kept = file.parent if is_store else file
        assert str(kept) in str(failure.value)
        if text == "old" and refused != {1, 2}:
            assert kept == path


def test_an_interrupt_between_the_two_renames_puts_the_old_result_back(monkeypatch):
    def interrupt(source, target):
        raise KeyboardInterrupt

    put(Path("result"), "old", is_store=True)
    monkeypatch.setattr(os, "replace", interrupt)
    with pytest.raises(KeyboardInterrupt), staged(Path("result"), overwrite=True) as draft:
        put(draft, "new", is_store=True)
    assert Path("result/.zgroup").read_text() == "old"


@pytest.mark.parametrize(
    ("was_store", "is_store"), list(itertools.product([True, False], repeat=2))
)
def test_replacing_leaves_only_the_new_result(was_store, is_store):
    put(Path("result"), "old", was_store)
    with staged(Path("result"), overwrite=True) as draft:
        put(draft, "new", is_store)
    assert list(texts().values()) == ["new"]
    assert list(Path().iterdir()) == [Path("result")]


def test_a_file_that_appears_meanwhile_costs_neither_itself_nor_the_work():
    with pytest.raises(OSError, match="exists"), staged(Path("a"), overwrite=False) as draft:
        put(draft, "ours")
        put(Path("a"), "theirs")
    assert texts() == {Path("a"): "theirs", Path("new-a"): "ours"}


def test_two_runs_cannot_write_one_result():
    with staged(Path("a"), overwrite=True) as draft:
        put(draft, "first")
        with pytest.raises(InputError, match="Another run"), staged(Path("a"), overwrite=True):
            pass
    assert texts() == {Path("a"): "first"}


def test_nothing_is_written_from_an_input_that_changed():
    put(Path("raw"), "1")
    with (
        pytest.raises(InputError, match="raw changed"),
        staged(Path("a"), overwrite=False, inputs=[Path("raw")]) as draft,
    ):
        put(draft, "result")
        put(Path("raw"), "12")
    assert list(Path().iterdir()) == [Path("raw")]


@pytest.mark.parametrize(
    ("written", "is_change"),
    [("store/0/1", True), ("store/.zgroup", True), ("store/.DS_Store", False), ("beside", False)],
)
def test_a_task_fails_only_if_its_input_changes(written, is_change):
    def task():
        yield Progress("", 0, 0)
        Path(written).write_text("more")
        return "result"

    put(Path("store"), "", is_store=True)
    Path("store/0").mkdir()
    if is_change:
        with pytest.raises(InputError, match="changed while"):
            finish(unchanged(task(), [Path("store")]))
    else:
        assert finish(unchanged(task(), [Path("store")])) == "result"


@pytest.mark.parametrize("target", ["raw", "twin", "frames/t9", "store/0/deep", "frames/../raw"])
def test_an_input_is_known_by_any_of_its_names(target):
    put(Path("raw"), "")
    Path("twin").hardlink_to("raw")
    put(Path("store"), "", is_store=True)
    Path("frames").mkdir()
    inputs = [Path(name) for name in ("raw", "frames", "store")]
    with pytest.raises(InputError, match="never overwritten"):
        check_destination(Path(target), overwrite=True, inputs=inputs)
    check_destination(Path("frames/results/a"), overwrite=True, inputs=inputs)
