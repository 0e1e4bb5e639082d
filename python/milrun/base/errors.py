from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from milrun.judging.report import Report


class Error(RuntimeError):
    """Whatever milrun refuses: a bad file, a wrong input, an op that cannot run."""

    __module__ = "milrun"


class LimitError(Error):
    """milrun could not finish, for lack of memory, at a limit or since a file changed. The model is not at fault."""

    __module__ = "milrun"


class ParityWarning(UserWarning):
    """From `assert_parity`, for each warning of a pass."""

    __module__ = "milrun"
    listeners: ClassVar[list[Callable[[str], None]]] = []

    def __init__(self, message: str) -> None:
        super().__init__(message)
        for hear in self.listeners:
            hear(message)


class ParityError(Error, AssertionError):
    """Raised by `assert_parity` for any verdict but a pass."""

    __module__ = "milrun"

    def __init__(self, report: Report) -> None:
        super().__init__(str(report))
        self.report = report

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.report,)


@contextmanager
def importing(what: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise Error(f"{what} needs torch and coremltools: {error}") from error
