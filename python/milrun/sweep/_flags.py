"""The flags of `milrun sweep`. This imports neither torch nor coremltools, so `--help` and mistakes are quick."""

from __future__ import annotations

import argparse
import math
import os
from pathlib import Path

from milrun import _native
from milrun.base.commands import at_least


def _shard(text: str) -> tuple[int, int]:
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) <= int(count) and int(count) > 0):
        raise argparse.ArgumentTypeError("it must be I/N, with I from 0 or 1 up to N")
    return int(index), int(count)


def _native_command() -> Path | None:
    """In a checkout, the package lies in build/python."""
    build = Path(_native.__file__).parents[2]
    return build / "milrun" if (build / "libmilrun_torch.so").exists() else None


def parse(words: list[str]) -> argparse.Namespace:
    description = (
        "Converts PyTorch's own sample calls with coremltools, and reports those that come out silently wrong."
    )
    parser = argparse.ArgumentParser("milrun sweep", description=description)
    flag = parser.add_argument
    flag("--output", type=Path, required=True, metavar="DIR", help="for the findings, sweep.json and sweep.html")
    flag("--only", type=lambda text: text.split(","), action="extend", default=[], metavar="OP,...",
         help="names of OpInfo or ModuleInfo, such as div, nn.functional.gelu or nn.LSTM; or graphs")  # fmt: skip
    flag("--seed", type=at_least(0, int), default=0)
    flag("--calls", type=at_least(1, int), default=48, metavar="N", help="the most for one operator (default: 48)")
    flag("--seconds", type=at_least(0, float), default=math.inf, help="start no call after this long")
    flag("--jobs", type=at_least(1, int), default=len(os.sched_getaffinity(0)), metavar="N", help="default: every core")
    flag("--shard", type=_shard, default=(0, 1), metavar="I/N", help="take one of N shares of the operators")
    flag("--baseline", type=Path, metavar="FILE", help="fail only on findings that are not in it")
    flag("--write-baseline", type=Path, metavar="FILE", help="record this sweep's findings as known")
    flag("--native", type=Path, default=_native_command(), metavar="FILE",
         help="a build/milrun, to check findings' kernels against libtorch (default: a checkout's own)")  # fmt: skip
    flag("--precision", choices=["declared", "fp32", "fp64"], default="declared", help="the one on trial")
    flag("--kernels", choices=["tuned", "reference"], default="tuned")
    flag("--threads", type=at_least(1, int), default=1, metavar="N", help="for one verdict (default: 1)")
    return parser.parse_args(words)
