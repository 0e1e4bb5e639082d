"""Has `milrun.convert` repair each finding of a sweep, and holds each repair to other inputs and to a fresh process."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import coremltools as ct
import torch

import milrun
from milrun.sweep._call import IMPORTS, TorchCall

DRAWS = 5


def findings_of(sweep: Path) -> dict[str, TorchCall]:
    rows = (json.loads(line) for file in (sweep / "calls").glob("*.jsonl") for line in file.read_text().splitlines())
    calls = (TorchCall.from_json(row["fault"]["call"]) for row in rows if row and row.get("fault"))
    by_script = {call.script(): call for call in calls}
    return {
        each["key"]: by_script[each["script"]] for each in json.loads((sweep / "sweep.json").read_text())["findings"]
    }


def other_inputs(inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    """New bools, and the same numbers shuffled, so mostly within the op's domain. Floats are a little smaller."""
    shuffled = (
        torch.rand(x.shape) < 0.5 if x.dtype == torch.bool else x.flatten()[torch.randperm(x.numel())].reshape(x.shape)
        for x in inputs
    )
    return tuple(x * 0.9 if x.is_floating_point() else x for x in shuffled)


def repair(call: TorchCall) -> Any:
    scope: dict[str, Any] = {}
    exec(IMPORTS + call.definition() + call.capture(), scope)
    arguments = eval(
        call.conversion().rpartition("mlmodel = ")[2].replace("ct.convert(\n    program,", "dict("),
        {**scope, "n": ct.RangeDim(2, 256, default=call.example_size or 2)},
    )
    source = scope["program"] if call.frontend == "export" else scope["model"]
    return milrun.convert(source, scope["inputs"], **arguments), scope


def fresh_model(call: TorchCall, script: str, folder: Path) -> Path | None:
    module = "program" if call.frontend == "export" else "model"
    names = f"module, example = {module}, inputs\n"
    path = folder / "fresh.mlpackage"
    whole = f"{IMPORTS}{call.definition()}{call.capture()}{names}{script}\nmlmodel.save({str(path)!r})\n"
    (folder / "fresh.py").write_text(whole)
    return (
        path
        if subprocess.run([sys.executable, "-E", folder / "fresh.py"], capture_output=True, check=False).returncode == 0
        else None
    )


def outcome(call: TorchCall, repeats: bool) -> tuple[str, str]:
    conversion, scope = repair(call)
    if not conversion:
        return "not repaired", conversion.report.summary
    with tempfile.TemporaryDirectory() as folder:
        model = fresh_model(call, conversion.script, Path(folder)) if repeats else conversion.model
        if model is None:
            return "WRONG", "its script fails"
        seen = scope["inputs"]
        drawn = (other_inputs(seen) for _ in range(DRAWS))
        unseen = [each for each in drawn if not all(map(torch.equal, each, seen))]
        reports = [milrun.parity(model, scope["Model"]().eval(), each, time_limit=0) for each in (seen, *unseen)]
    judged = [each for each in reports if each.findings[0]["rule"] != "source_refuses_inputs"]
    if not all(judged):
        return "WRONG", next(each.summary for each in judged if not each)
    if len(judged) < 2:
        return "unproven", "No other inputs were found that the source takes."
    return "repaired", " ".join(conversion.repairs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweeps", type=Path, nargs="+", help="the --output of `milrun sweep`")
    parser.add_argument("--only", nargs="*", default=[], help="parts of the findings' keys")
    parser.add_argument("--quick", action="store_true", help="do not run the scripts")
    flags = parser.parse_args()
    torch.manual_seed(0)
    counts = {"repaired": 0, "not repaired": 0, "unproven": 0, "WRONG": 0}
    for sweep in flags.sweeps:
        for key, call in findings_of(sweep).items():
            if not flags.only or any(part in key for part in flags.only):
                word, detail = outcome(call, not flags.quick)
                counts[word] += 1
                print(f"{key}: {word}. {detail}", flush=True)
    print(counts)
    return 1 if counts["WRONG"] or not counts["repaired"] else 0


if __name__ == "__main__":
    sys.exit(main())
