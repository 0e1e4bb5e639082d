"""Tells a source's refusal, which is evidence, from a lack of memory and from an interrupt, which are not."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from milrun import _native
from milrun.base.errors import Error, LimitError

_SIGNALS = [int(number) for number in signal.valid_signals()]
_raised_by_handlers: list[BaseException] = []
"""In the main thread, which alone runs signal handlers."""


def printable(text: str) -> str:
    """A path may hold bytes that are not UTF-8."""
    return text.encode(errors="replace").decode()


def refusal(error: Exception) -> Error:
    """What the source's exception means. One that is no refusal is raised here, so that no caller can pass it over."""
    raise_lost_interrupt()
    if isinstance(error, LimitError):
        raise error
    message = printable(str(error))
    cause = _native.cause_in(message)
    if isinstance(error, MemoryError) or _native.tells_of_no_memory(message):
        raise LimitError(f"the source ran out of memory: {cause or type(error).__name__}") from error
    return Error(cause if isinstance(error, Error) or "TorchScript" in message else f"{type(error).__name__}: {cause}")


def raise_lost_interrupt() -> None:
    if _raised_by_handlers and threading.current_thread() is threading.main_thread():
        raise _raised_by_handlers[0]


def forget_interrupts() -> None:
    """For whoever has answered one."""
    if threading.current_thread() is threading.main_thread():
        _raised_by_handlers.clear()


@contextmanager
def interrupts_kept() -> Iterator[None]:
    """Whatever a signal handler raises in here comes out, though TorchScript or a `__del__` may swallow it."""

    def keeping(handler: Callable[..., Any]) -> Callable[..., Any]:
        def handle(*arguments: Any) -> Any:
            try:
                return handler(*arguments)
            except BaseException as error:
                _raised_by_handlers.append(error)
                raise

        return handle

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    with ExitStack() as undo:
        undo.callback(_raised_by_handlers.clear)
        undo.callback(raise_lost_interrupt)
        for number in _SIGNALS:
            if callable(handler := signal.getsignal(number)):
                undo.callback(signal.signal, number, handler)
                signal.signal(number, keeping(handler))
        yield
