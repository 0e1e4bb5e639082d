"""Runs units in child processes, so that a conversion which crashes or hangs costs one call."""

from __future__ import annotations

import argparse
import gc
import itertools
import multiprocessing
import os
import signal
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from multiprocessing.connection import wait
from typing import Any

import torch

from milrun.sweep._call import Call, Operand
from milrun.sweep._judge import Judge
from milrun.sweep._plan import calls_of
from milrun.sweep._results import RAISED, UNSUPPORTED, Result, Store

CALL_TIMEOUT_SECONDS = 120
# An operator that both frontends refuse so many times in a row gets no more calls.
UNSUPPORTED_CALLS = 6
_FORK = multiprocessing.get_context("fork")


def _quietly(work: Callable[..., None], folder: str, *arguments: Any) -> None:
    """The converter prints much, and leaves temporary packages behind."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for stream in (1, 2):
        os.dup2(nowhere, stream)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    tempfile.tempdir = folder
    torch.set_num_threads(1)
    work(*arguments)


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
                folder.cleanup()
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
    call = Call("", ("return $a.sin()",), {"a": Operand.of(torch.ones(3))}, frontend="export")
    for each in (call, replace(call, flexible_axes={"a": 0}, example_size=2)):
        exec(f"import torch\n{each.definition()}{each.capture()}", {})
    torch.set_num_threads(threads)
    gc.freeze()  # Each conversion collects garbage, and would search all of torch for it.


def _run_unit(name: str, store: Store, flags: argparse.Namespace, deadline: float) -> None:
    unit = store.read(name)
    store.write(unit)
    options = {name: getattr(flags, name) for name in ("seed", "precision", "kernels", "threads")}
    limit_time()
    start = time.process_time()
    for call in itertools.islice(calls_of(name, flags.seed, flags.calls), len(unit.results), None):
        if time.monotonic() > deadline:
            return
        if len(unit.results) == UNSUPPORTED_CALLS and all(each.outcome == UNSUPPORTED for each in unit.results):
            break
        limit_time()
        result = Judge(options).result(call)
        unit.results.append(replace(result, seconds=time.process_time() - start))
        store.append(name, unit.results[-1])
        start = time.process_time()
    store.append(name, None)


def run_units(names: Iterable[str], store: Store, flags: argparse.Namespace, deadline: float) -> Iterator[str]:
    """Gives each unit's name once nothing more will be done for it."""
    warm_up()
    jobs = deque(names)
    for name, exit_code in in_children(jobs, lambda name: _run_unit(name, store, flags, deadline), flags.jobs):
        if time.monotonic() > deadline:
            jobs.clear()
        if exit_code != 0:
            unit = store.read(name)
            cause = f"signal {signal.Signals(-exit_code).name}" if exit_code < 0 else f"exit status {exit_code}"
            unit.results.append(
                Result(RAISED, "it hung" if exit_code == -signal.SIGALRM else f"it crashed, with {cause}")
            )
            unit.is_finished = len(unit.results) >= flags.calls
            store.write(unit)
            if not unit.is_finished:
                jobs.appendleft(name)
                continue
        yield name
