"""What goes wrong in milrun, or around it, is never evidence about a model."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from conversions import from_torch, needs_tracing
from torch import nn

import milrun

HERE = Path(__file__).parent


def network(activation):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(64, 512), activation, nn.Linear(512, 8)).eval()


@pytest.fixture(scope="module")
def example():
    return {"x": torch.randn(128, 64, generator=torch.Generator().manual_seed(0))}


@pytest.fixture(scope="module")
def model(example):
    return from_torch(network(nn.Tanh()), example)[0]


@needs_tracing
@pytest.mark.parametrize("form", ["libtorch", "script", "module"])
@pytest.mark.parametrize(("activation", "truth"), [(nn.Tanh(), "pass"), (nn.Hardtanh(), "logic")])
def test_each_large_allocation_fails_in_turn(tmp_path, model, example, form, activation, truth):
    model.save(str(tmp_path / "model.mlpackage"))
    torch.jit.trace(network(activation), example["x"]).save(tmp_path / "model.pt")
    torch.save(network(activation), tmp_path / "module.pickle")
    np.savez(tmp_path / "inputs.npz", x=example["x"])
    (tmp_path / "case.json").write_text('{"verdict": "pass"}')
    environment = {**os.environ, "LD_PRELOAD": str(HERE.parents[1] / "build/libfailing_allocation.so")}
    done = subprocess.run(
        [sys.executable, HERE / "starve.py", tmp_path, form], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    (unhindered, _), *outcomes = json.loads(done.stdout)
    assert unhindered == truth
    assert {verdict for verdict, _ in outcomes} <= {truth, "error"}
    errors = [message for verdict, message in outcomes if verdict == "error"]
    assert all("memory" in message for message in errors), errors
    assert any("the source ran out" in message for message in errors)
    assert any("no memory for a tensor" in message for message in errors)


def test_limits_hold_for_one_call_and_are_named_as_python_spells_them(model, example):
    source = network(nn.Tanh())
    with ThreadPoolExecutor(2) as pool:
        limited, free = pool.map(lambda most: milrun.parity(model, source, example, max_memory=most), (300_000, None))
    assert free
    assert limited.findings[0]["rule"] == "limit_reached"
    assert "max_memory=" in limited.summary
    with pytest.raises(milrun.LimitError, match="max_tensor_size="):
        milrun.load(model, max_tensor_size=100_000).predict(example)
    with pytest.raises(TypeError, match="max_memroy"):
        milrun.parity(model, source, example, max_memroy=1)


@pytest.mark.parametrize("raised", [KeyboardInterrupt, TimeoutError])
def test_an_interrupt_comes_out_though_the_source_swallows_it(model, example, raised):
    source = network(nn.Tanh())

    def interrupt(*_):
        raise raised

    def careless(x):
        try:
            signal.raise_signal(signal.SIGUSR1)
        except BaseException:
            x = x + 0
        return source(x)

    earlier = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with pytest.raises(raised):
            milrun.parity(model, careless, example)
        assert signal.getsignal(signal.SIGUSR1) is interrupt
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert milrun.parity(model, source, example)


def test_verdicts_in_several_threads_leave_the_module_and_torch_as_they_were(model):
    source = network(nn.Sequential(nn.Tanh(), nn.Dropout())).train()
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda seed: milrun.parity(model, source, seed=seed, threads=1), range(12)))
    assert all(module.training for module in source.modules())
    assert torch.backends.mha.get_fastpath_enabled()


@pytest.mark.parametrize("runtime", ["libomp.so", "libgomp.so.1.0.0"])
def test_a_forked_child_predicts_on_either_openmp(runtime):
    library = HERE.parents[1] / ".env/lib" / runtime
    assert library.exists()
    subprocess.run([sys.executable, HERE / "forks.py"], env={**os.environ, "LD_PRELOAD": str(library)}, check=True)
