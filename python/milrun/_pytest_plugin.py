"""`pytest --milrun`. Each worker of pytest-xdist gets the option, and so sets itself up in the same way."""

from __future__ import annotations

import os
import sys
from collections.abc import Generator
from typing import Any

import pytest

from milrun.base.errors import Error, ParityWarning
from milrun.running.coremltools_proxy import MACOS_VERSION, ModelProxy, NotAnMLProgramError, patch_coremltools

PREDICTIONS = "milrun_predictions"
"""The property, in a test's report and in JUnit XML, that counts its calls of `predict`."""


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--milrun", action="store_true", help="run the predictions of coremltools' models on milrun")
    parser.addoption(
        "--milrun-sweep", default="", metavar="FLAGS", help="those of `milrun sweep`, for --pyargs milrun.sweep"
    )


# A conftest.py may make models, so this comes before any is read. `addopts` and xdist's workers may set the option too
# late for that, which `pytest_configure` covers.
@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if getattr(early_config.known_args_namespace, "milrun", False):
        _make_predictions_work()


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("milrun"):
        _make_predictions_work()
        config.pluginmanager.register(_Tally(), "milrun-tally")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """pytest lists warnings in its summary, and leaves them out of its JUnit file."""
    heard: list[str] = []
    ParityWarning.listeners.append(heard.append)
    yield
    ParityWarning.listeners.pop()
    item.user_properties += [("milrun_warning", message) for message in heard]


def _make_predictions_work() -> None:
    # coremltools' suites read this to choose the backends that they are parametrized over.
    os.environ.setdefault("PYMIL_TEST_TARGETS", "mlprogram")
    try:
        patch_coremltools()
    except Error as error:
        raise pytest.UsageError(f"--milrun: {error}") from error

    # Tests ask these whether they can predict, and otherwise skip or compare nothing. Its test helpers hold copies.
    answers = {"_IS_MACOS": True, "_is_macos": lambda: True, "_macos_version": lambda: MACOS_VERSION}
    for name, module in list(sys.modules.items()):
        is_helper = name.startswith("coremltools.") and ".test" in name
        if is_helper or name in ("coremltools._deps", "coremltools.models.utils"):
            vars(module).update({gate: answer for gate, answer in answers.items() if gate in vars(module)})


def _is_for_legacy_models(item: pytest.Item, failure: object) -> bool:
    """Only coremltools' own tests are skipped for that."""
    return isinstance(failure, NotAnMLProgramError) and item.path.is_relative_to(
        os.path.dirname(str(sys.modules["coremltools"].__file__))
    )


class _Tally:
    """Says how many tests reached `predict`, so that a suite which compared nothing stands out."""

    def __init__(self) -> None:
        self._outcomes: list[str] = []

    # Every run of pytest imports this file, and pluggy 1.0 refuses the newer `wrapper=True` at once.
    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        before = ModelProxy.predictions
        yield
        if ModelProxy.predictions > before:
            item.user_properties.append((PREDICTIONS, ModelProxy.predictions - before))

    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        if call.when == "call" and _is_for_legacy_models(item, call.excinfo and call.excinfo.value):
            skipped = pytest.CallInfo.from_call(lambda: pytest.skip("milrun runs only ML Programs"), "call")
            call.excinfo = skipped.excinfo

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" and PREDICTIONS in dict(report.user_properties):
            self._outcomes.append(report.outcome)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        passed, failed = self._outcomes.count("passed"), self._outcomes.count("failed")
        terminalreporter.write_line(f"milrun: of the tests that reached predict, {passed} passed and {failed} failed")
