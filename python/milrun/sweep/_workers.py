"""Runs units in child processes, so that a conversion which crashes or hangs costs one call."""

from __future__ import annotations

import argparse
import gc
import itertools
import multiprocessing
import os
import re
import signal
import tempfile
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import torch

from milrun.base.errors import Error
from milrun.sweep._call import Operand, TorchCall
from milrun.sweep._judge import Judge, is_defined
from milrun.sweep._plan import calls_of
from milrun.sweep._results import PASS, RAISED, UNSUPPORTED, Result, Store

CALL_TIMEOUT_SECONDS = 120
# An operator that both frontends refuse so many times in a row gets no more calls.
UNSUPPORTED_CALLS = 6
_FAULT = "fault.txt"
_FORK = multiprocessing.get_context("fork")


def _quietly(work: Callable[..., None], folder: str, *arguments: Any) -> None:
    """The converter prints much, and leaves temporary packages behind."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for stream in (1, 2):
        os.dup2(nowhere, stream)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    tempfile.tempdir = folder
    torch.set_num_threads(1)
    try:
        work(*arguments)
    except Exception:  # The converter's own are caught long before, so this is a fault of the sweep, or a full disk.
        Path(folder, _FAULT).write_text(traceback.format_exc(), encoding="utf-8")


def in_children(jobs: deque[Any], work: Callable[[Any], None], workers: int) -> Iterator[tuple[Any, int]]:
    """Calls `work(job)` in a child for each job, which may be added meanwhile, and gives each with its exit code."""
    running: dict[int, tuple[Any, Any, tempfile.TemporaryDirectory[str]]] = {}
    try:
        while jobs or running:
            while jobs and len(running) < workers:
                job, folder = jobs.popleft(), tempfile.TemporaryDirectory()
                child = _FORK.Process(target=_quietly, args=(work, folder.name, job))
                child.start()
                running[child.sentinel] = job, child, folder
            for sentinel in wait(list(running)):
                job, child, folder = running.pop(sentinel)  # type: ignore[arg-type]
                child.join()
                with folder:
                    if Path(folder.name, _FAULT).exists():
                        raise Error(
                            f"the sweep itself failed:\n{Path(folder.name, _FAULT).read_text(encoding='utf-8')}"
                        )
                yield job, child.exitcode
    finally:
        for _, child, folder in running.values():
            child.kill()
            child.join()
            folder.cleanup()


def limit_time() -> None:
    """Ends this child unless it calls again in time."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(CALL_TIMEOUT_SECONDS)


@cache
def warm_up() -> None:
    """Has torch import what it does on first use, once, and not in each child."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    call = TorchCall("", ("return $a.sin()",), {"a": Operand.of(torch.ones(3))}, frontend="export")
    for each in (call, replace(call, flexible_axes={"a": 0}, example_size=2)):
        exec(f"import torch\n{each.definition()}{each.capture()}", {})
    torch.set_num_threads(threads)
    gc.freeze()  # Each conversion collects garbage, and would search all of torch for it.


def _is_hopeless(call: TorchCall, results: list[Result]) -> bool:
    """Whether the converter keeps refusing such calls for one reason, as with integers for an op of floats."""
    sort = {call.frontend, *call.traits[:1]}
    alike = [each for each in results if sort <= set(each.traits)]
    reasons = {
        re.sub(r"\d+", "", each.reason)[:48] if each.outcome != PASS and not each.kind else None for each in alike
    }
    return bool(call.traits) and len(alike) >= 3 and len(reasons) == 1 and None not in reasons


def _run_unit(name: str, store: Store, flags: argparse.Namespace, deadline: float, progress: Any) -> None:
    """`progress` holds the draw that is under way, and whether it has come as far as the converter."""
    unit = store.read(name)
    store.write(unit)
    judge = Judge({name: getattr(flags, name) for name in ("seed", "precision", "kernels", "threads")})
    first = max(progress[0], unit.results[-1].draw if unit.results else -1) + 1
    limit_time()
    start = time.process_time()
    for draw, call in itertools.islice(enumerate(calls_of(name, flags.seed)), first, max(first, 4 * flags.calls, 192)):
        outcomes = [each.outcome for each in unit.results]
        if len(outcomes) >= flags.calls or outcomes == [UNSUPPORTED] * UNSUPPORTED_CALLS:
            break
        if time.monotonic() > deadline:
            return
        limit_time()
        progress[:] = draw, False
        fixed = replace(call, flexible_axes={})
        if _is_hopeless(call, unit.results) or not is_defined(fixed):
            continue
        call = call if call == fixed or is_defined(call) else fixed
        progress[1] = True
        unit.results.append(replace(judge.result(call), draw=draw, seconds=time.process_time() - start))
        store.append(name, unit.results[-1])
        start = time.process_time()
    store.append(name, None)


def run_units(names: Iterable[str], store: Store, flags: argparse.Namespace, deadline: float) -> Iterator[str]:
    """Gives each unit's name once nothing more will be done for it."""
    warm_up()
    jobs = deque((name, _FORK.RawArray("i", [-1, False])) for name in names)

    def work(job: tuple[str, Any]) -> None:
        _run_unit(job[0], store, flags, deadline, job[1])

    draws_at_start: dict[str, int] = {}
    for (name, progress), exit_code in in_children(jobs, work, flags.jobs):
        if time.monotonic() > deadline:
            jobs.clear()
        if exit_code == 0:
            yield name
            continue
        draw, was_converting = progress
        unit = store.read(name)
        # If it did not get as far as another call, PyTorch's samples themselves crash.
        unit.is_finished = draws_at_start.get(name, -1) == draw
        if was_converting and not unit.is_finished:
            cause = f"signal {signal.Signals(-exit_code).name}" if exit_code < 0 else f"exit status {exit_code}"
            reason = "it hung" if exit_code == -signal.SIGALRM else f"it crashed, with {cause}"
            unit.results.append(Result(RAISED, reason, draw=draw))
        store.write(unit)
        draws_at_start[name] = draw
        if unit.is_finished:
            yield name
        else:
            jobs.appendleft((name, progress))
