"""Which calls a sweep makes. A unit is an operator, a module or a batch of graphs. Its calls follow from the seed."""

from __future__ import annotations

import difflib
import itertools
import random
import zlib
from collections.abc import Iterator
from dataclasses import replace

import coremltools as ct
import torch

from milrun.base.errors import Error
from milrun.sweep import _graphs
from milrun.sweep._call import FRONTENDS, LARGEST_FLEXIBLE_SIZE, TorchCall
from milrun.sweep._samples import call_pools, database, plainest, varied_calls

GRAPH_UNITS = 80
MOST_DRAWN = 400
TARGETS = [name for name in ("iOS15", "iOS16", "iOS17", "iOS18", "iOS26") if hasattr(ct.target, name)]


def operator_of(unit: str) -> str:
    return _graphs.NAME if unit.startswith(f"{_graphs.NAME}.") else unit


def choose_units(only: list[str], seed: int, shard: tuple[int, int]) -> list[str]:
    """In an order that makes any first part a fair sample."""
    families = {unit: info.name for unit, info in database().items()}
    families |= {f"{_graphs.NAME}.{i}": _graphs.NAME for i in range(GRAPH_UNITS)}
    known = {*families, *families.values()}
    for name in set(only) - known:
        similar = difflib.get_close_matches(name, known) + [each for each in known if each.endswith(f".{name}")]
        raise Error(f"PyTorch has no samples for {name!r}" + (f"; it has {', '.join(similar)}" if similar else ""))
    units = sorted(unit for unit, family in families.items() if not only or unit in only or family in only)
    random.Random(seed).shuffle(units)
    return units[shard[0] % shard[1] :: shard[1]]


def _flexible(call: TorchCall, chance: random.Random) -> TorchCall:
    """Frees one axis of the first input, and those of the others that seem to go with it."""
    shape = next(iter(call.inputs.values())).shape
    axes = [axis for axis, size in enumerate(shape) if 2 <= size <= LARGEST_FLEXIBLE_SIZE - 3]
    if not axes or call.has_only_constants:
        return call
    axis = chance.choice(axes)
    size = shape[axis]
    flexible = {}
    for name, each in call.inputs.items():
        aligned = axis + len(each.shape) - len(shape)
        for place in (place for place in (axis, aligned) if 0 <= place < len(each.shape) and each.shape[place] == size):
            flexible[name] = place
    example_size = chance.choice([each for each in (size - 1, size + 1, size + 3) if each >= 2])
    return replace(call, flexible_axes=flexible, example_size=example_size)


def _with_settings(call: TorchCall, frontend: str, chance: random.Random) -> TorchCall:
    call = replace(call, frontend=frontend, precision=chance.choice(["fp32", "fp16"]), target=chance.choice(TARGETS))
    if call.operator != _graphs.NAME:
        others = list(call.operands)[1:]
        constants = chance.choice([others, [], [name for name in others if chance.random() < 0.5]])
        call = replace(call, constants=tuple(constants), is_folded=chance.random() < 0.15)
    return _flexible(call, chance) if chance.random() < (0.7 if ".shape[" in "".join(call.lines) else 0.2) else call


def calls_of(unit: str, seed: int) -> Iterator[TorchCall]:
    """Not all are defined. An operator with few samples gets each again, with other settings."""
    key = zlib.crc32(f"{seed} {unit}".encode())
    chance = random.Random(key)
    torch.manual_seed(key)
    if operator_of(unit) == _graphs.NAME:
        while True:  # Exporting takes several times as long, and both frontends lead to the same passes.
            yield _with_settings(
                _graphs.random_graph(chance), "export" if chance.random() < 0.15 else FRONTENDS[0], chance
            )
    pools = call_pools(unit, chance)
    # An operator is given up after a few refusals, which must not come before the call that is likeliest to convert.
    for pool, frontend in itertools.product(filter(None, pools), FRONTENDS):
        yield replace(plainest(pool), frontend=frontend)
    samples = list(itertools.islice(varied_calls(pools), MOST_DRAWN))
    for lap, (position, sample) in itertools.product(range(4), enumerate(samples)):
        yield _with_settings(sample, FRONTENDS[(lap + position) % len(FRONTENDS)], chance)
