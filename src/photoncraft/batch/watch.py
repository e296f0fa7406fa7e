"""Denoising what appears in a folder: the newest frames as it grows, and the whole at its end.

No file says for certain that it is finished. So an input gets a batch's own result whenever it has
been quiet for long enough, and gets it again if its writer goes on.
"""

import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

from photoncraft.batch.changes import Changes
from photoncraft.batch.inputs import Input
from photoncraft.batch.run import FileBatch
from photoncraft.batch.summary import Outcome, failure
from photoncraft.batch.watch_pass import WatchPass
from photoncraft.batch.watched import Watched
from photoncraft.batch.watched_folder import WatchedFolder
from photoncraft.data.stack import Stack
from photoncraft.errors import InputError, describe_error, is_bug
from photoncraft.files import check_writable, clear_unfinished
from photoncraft.io import growing
from photoncraft.io.failures import UnreadableFile
from photoncraft.io.reading import closing_files
from photoncraft.progress import Progress, Task, relayed

POLL_SECONDS = 0.5
NAP_SECONDS = 0.1  # between two chances to cancel
# Listing and opening take longer as the data grows, so each is followed by this many times as
# long without any. Their cost then grows only with the time that is watched.
REST_FACTOR = 4
UNFINISHED_SETTLES = 6  # of quiet, before data that promises more counts as stopped
LONGEST_RETRY_SECONDS = 30


@dataclass(frozen=True)
class Update:
    """What has become of one input, as the detail of a `Progress`."""

    outcomes: list[Outcome]
    everything: list[Outcome]  # of all inputs, as they stand
    newest: Stack | None = None  # a time point that has just been denoised


class FolderWatch:
    """Watches the one folder that a batch has as its input.

    Its work is done in rounds. Each polls the folder and denoises the newest frames of whatever
    grows. Between rounds, inputs that are due are denoised whole.
    """

    def __init__(self, batch: FileBatch, settle: float, until_quiet: float | None = None) -> None:
        _check(batch, settle, until_quiet)
        self._batch = batch
        self._path = batch.inputs[0]
        self._settle = settle
        self._until_quiet = math.inf if until_quiet is None else until_quiet
        self._changes = Changes(self._path, batch.output, settle, time.monotonic())
        self._folder = WatchedFolder(self._path, batch.output, batch.settings.axes, self._changes)
        self._pass = WatchPass(batch, self._changes.former_names)
        self._taken = -math.inf  # the poll whose inputs the pass has
        self._queue: deque[Watched] = deque()
        self._outcomes: dict[Input, list[Outcome]] = {}
        self._trouble = ""
        self._next_round = -math.inf
        self._overhead = 0.0  # of this round, in seconds

    @property
    def outcomes(self) -> list[Outcome]:
        """What has become of each input so far, and of each that has gone but left a result."""
        present = {*self._folder.inputs, *(watched.source for watched in self._folder.watched)}
        return [
            outcome
            for source, outcomes in self._outcomes.items()
            for outcome in outcomes
            if source in present or _has_result(outcome)
        ]

    def run(self) -> Task[list[Outcome]]:
        """Go on until cancelled, or until the folder is quiet. Some progress has an `Update`."""
        check_writable(self._batch.output / "result", overwrite=True)
        clear_unfinished(self._batch.output)
        while True:
            if time.monotonic() >= self._next_round:
                yield from self._round()
            if self._queue:
                yield from self._trying(self._queue.popleft())
            elif self._is_ending:
                return self.outcomes
            else:
                yield self._idle()
                time.sleep(NAP_SECONDS)

    @property
    def _is_ending(self) -> bool:
        quiet = self._changes.polled - self._changes.last_change
        return quiet >= self._until_quiet and not self._trouble

    def _idle(self, update: Update | None = None) -> Progress:
        return Progress(self._trouble or f"Watching {self._path}", 0, 0, update)

    def _report(
        self, source: Input, outcomes: list[Outcome], newest: Stack | None = None
    ) -> Task[None]:
        if outcomes != self._outcomes.get(source):
            self._outcomes[source] = outcomes
            yield self._idle(Update(outcomes, self.outcomes, newest))

    # Rounds

    def _round(self) -> Task[None]:
        self._overhead = 0
        with self._as_overhead():
            self._poll()
            to_follow = list(filter(self._folder.is_to_be_followed, self._folder.watched))
        for watched in to_follow:
            yield from self._following(watched)
        self._next_round = time.monotonic() + max(POLL_SECONDS, REST_FACTOR * self._overhead)

    @contextmanager
    def _as_overhead(self) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self._overhead += time.monotonic() - started

    def _poll(self) -> None:
        now = time.monotonic()
        try:
            self._folder.poll(now, is_ending=now - self._changes.last_change >= self._until_quiet)
        except OSError as error:
            self._wait_for_drive(error)
        else:
            self._trouble = ""
            self._queue = deque(filter(self._is_due, self._folder.watched))

    def _wait_for_drive(self, error: OSError) -> None:
        """One on the network may come back."""
        self._trouble = f"Waiting for a folder ({describe_error(error)})"
        self._queue.clear()

    def _is_due(self, watched: Watched) -> bool:
        return self._folder.is_pending(watched) if self._is_ending else self._folder.is_due(watched)

    def _following(self, watched: Watched) -> Task[None]:
        source = watched.source
        watched.followed = self._folder.activity(source).last_change
        outcome = Outcome(str(source.path), "growing")
        try:
            with self._as_overhead():
                stacks = watched.so_far(self._path, self._batch.settings.axes)
            with closing_files(stacks):
                for stack in stacks:
                    yield from self._catching_up(watched, stack)
        except Exception as error:
            cause = failure(outcome.name, source.path, error).note
            if not isinstance(error, UnreadableFile):  # as it is in the middle of any write
                outcome = replace(outcome, note=cause)
        if watched.live_folder is None and not watched.is_awaited:
            yield from self._report(source, [outcome])

    def _catching_up(self, watched: Watched, stack: Stack) -> Task[None]:
        batch = self._batch
        path = watched.source.path
        live = watched.live_frames(stack, batch.output)
        if live is None:
            return
        task = live.catching_up(stack, self._pass.settings, batch.selection, batch.dtype)
        newest = yield from relayed(task, lambda _: Progress(f"Following {path.name}", 0, 0))
        if newest is not None:
            note = f"{live.done:,} frames so far"
            outcome = Outcome(str(path), "growing", live.folder, live.axes, note=note)
            yield from self._report(watched.source, [outcome], newest)

    # Whole results

    def _trying(self, watched: Watched) -> Task[None]:
        if not self._is_due(watched):
            return
        try:
            if self._taken < self._changes.polled:
                self._pass.take(self._folder.inputs)
                self._taken = self._changes.polled
        except OSError as error:
            self._wait_for_drive(error)
            return
        started = time.monotonic()
        last_change = self._folder.activity(watched.source).last_change
        if self._is_ending or (yield from self._is_ready(watched, last_change)):
            if watched.is_split:
                self._outcomes.pop(watched.source, None)
            for source in watched.parts:
                is_quiet = self._folder.activity(watched.source).last_change == last_change
                if is_quiet and not self._folder.is_settled(source):
                    yield from self._denoising(source)
        wait = min((started - last_change) / 2, LONGEST_RETRY_SECONDS)
        watched.tried = last_change
        watched.next_try = started + max(wait, REST_FACTOR * (time.monotonic() - started))

    def _is_ready(self, watched: Watched, last_change: float) -> Task[bool]:
        source = watched.source
        blank_before = watched.blank_steps
        try:
            stacks = watched.opened()
            has_filled = any(blank_before) and watched.blank_steps != blank_before
            if has_filled and last_change <= watched.tried:
                # Writing through a memory map need change neither a file's size nor its time.
                self._changes.touch(source.files)
                return False
            reason = next(filter(None, map(growing.shortfall, stacks)), "")
            if watched.is_split:
                reason = "its last time point is not whole"
            is_given_up = self._changes.polled - last_change >= UNFINISHED_SETTLES * self._settle
            if not reason or is_given_up or self._pass.has_seen(source, stacks):
                return True
        except Exception as error:
            if is_bug(error):
                return True  # it fails in its turn, and is reported then
            reason = failure(str(source.path), source.path, error).note
        watched.is_awaited = True
        outcome = Outcome(str(source.path), "waiting", watched.live_folder, note=reason)
        yield from self._report(source, [outcome])
        return False

    def _denoising(self, source: Input) -> Task[None]:
        """As a batch does. Rounds go on meanwhile, and end the work if the input changes."""
        last_change = self._folder.activity(source).last_change
        with closing(self._pass.denoising(source)) as task:
            while True:
                try:
                    progress = next(task)
                except StopIteration as stop:
                    outcomes = stop.value
                    break
                yield Progress(f"Denoising {source.path.name}", progress.done, progress.total)
                if (started := time.monotonic()) >= self._next_round:
                    yield from self._round()
                    # Other inputs' live frames get at most half of the time.
                    self._next_round = max(self._next_round, 2 * time.monotonic() - started)
                    if self._folder.has_changed(source, last_change):
                        return
        if any(outcome.status == "failed" for outcome in outcomes):
            self._poll()
            if self._trouble or self._folder.has_changed(source, last_change):
                return
        may_mend = not self._is_ending and any(map(_may_mend, outcomes))
        if not may_mend:
            self._folder.settle(source, last_change)
        yield from self._report(source, list(map(_awaited, outcomes)) if may_mend else outcomes)


def _has_result(outcome: Outcome) -> bool:
    is_finished = outcome.status in ("done", "skipped")
    return is_finished and outcome.output is not None and outcome.output.exists()


def _may_mend(outcome: Outcome) -> bool:
    """Damaged pixels may be ones that are still to be written, and the system may relent."""
    error = outcome.error
    is_refusal = isinstance(error, OSError) and error.errno is not None
    return is_refusal or isinstance(error, UnreadableFile)


def _awaited(outcome: Outcome) -> Outcome:
    return replace(outcome, status="waiting", error=None) if _may_mend(outcome) else outcome


def _check(batch: FileBatch, settle: float, until_quiet: float | None) -> None:
    folder = batch.inputs[0]
    if not folder.is_dir():
        raise InputError(f"{folder} is no folder, so it cannot be watched.")
    if batch.writes_one_file:
        raise InputError(f"Watching makes many results, so name a folder, not {batch.output}.")
    if batch.shifts and batch.shifts.suffix.lower() == ".csv":
        raise InputError("Watching makes many results, so name a folder for --shifts.")
    if batch.shared_noise:
        raise InputError(
            "One noise model for all files cannot be measured before they are there: "
            "give known values instead."
        )
    batch.check()
    for name, seconds in (("--settle", settle), ("--until-quiet", until_quiet)):
        if seconds is not None and not 0 < seconds < math.inf:
            raise InputError(f"{name} takes a number of seconds above 0, not {seconds}.")
