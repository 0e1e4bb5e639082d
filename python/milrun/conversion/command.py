"""`milrun convert`. It imports torch and coremltools late, so that `--help` and mistakes are quick."""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

from milrun.base.commands import at_least, run_command, write_text
from milrun.base.errors import Error
from milrun.base.failures import refusal
from milrun.base.progress import Progress

_EXIT_STATUS = {"pass": 0, "fail": 1, "error": 2}


def _parse(words: list[str]) -> argparse.Namespace:
    description = "Converts a model of transformers or timm, or an exported program, and writes it only if it passes."
    parser = argparse.ArgumentParser("milrun convert", description=description)
    flag = parser.add_argument
    flag("model", metavar="MODEL", help="an id on the Hugging Face Hub, a folder, a name of timm's, or a .pt2 file")
    flag("--output", type=Path, required=True, metavar="OUT.mlpackage")
    flag("--target", default="iOS18", help="the oldest system that is to load it (default: iOS18)")
    flag("--context", type=at_least(2, int), metavar="N", help="the most tokens (default: 512, or the model's limit)")
    flag("--no-cache", action="store_true", help="give a causal language model no cache as state")
    flag("--data", metavar="DIR", help="a folder of your own samples to judge it on")
    flag("--ignore", action="append", default=[], metavar="RULE", help="accept a finding of this rule")
    flag("--trust-remote-code", action="store_true", help="run the Python code that comes with the model")
    flag("--verbose", action="store_true", help="show the evidence, and leave nothing out for lack of room")
    flag("--json", type=Path, metavar="FILE")
    flag("--html", type=Path, metavar="FILE")
    return parser.parse_args(words)


def _check_outputs(flags: argparse.Namespace) -> None:
    output = flags.output
    if output.suffix != ".mlpackage":
        raise Error(f"--output must end in .mlpackage, unlike {output}")
    if output.exists() and not (output / "Manifest.json").is_file():
        raise Error(f"{output} is there already, and is no model that could be replaced")
    for path in filter(None, (output, flags.json, flags.html)):
        if not path.parent.is_dir():
            raise Error(f"there is no folder {path.parent}")


def _save(model: Any, output: Path) -> None:
    """An older model there stays until the new one is whole."""
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=".milrun") as folder:
        model.save(new := f"{folder}/new.mlpackage")
        if output.exists():
            output.rename(f"{folder}/old.mlpackage")
        Path(new).rename(output)


def _convert(flags: argparse.Namespace) -> int:
    _check_outputs(flags)
    import coremltools as ct

    from milrun.conversion.entrance import convert, convert_decoder
    from milrun.conversion.pretrained import USUAL_CONTEXT, open_pretrained

    if flags.target not in ct.target.__members__ or ct.target[flags.target] < ct.target.iOS15:
        raise Error(f"--target must be iOS15, macOS12 or a later system, such as iOS18, not {flags.target}")
    print(f"Opening {flags.model}", file=sys.stderr)
    try:
        found = open_pretrained(flags.model, flags.context, flags.trust_remote_code)
    except ImportError as error:
        raise Error(f"{flags.model} needs a package that is not installed: {error}") from error
    except Exception as error:
        raise Error(f"{flags.model} cannot be opened: {refusal(error)}") from error
    Progress.logs = True
    options = {"ignore": flags.ignore, "minimum_deployment_target": ct.target[flags.target], "skip_model_load": True}
    if found.text is not None and not flags.no_cache and ct.target[flags.target] >= ct.target.iOS18:
        context = flags.context or USUAL_CONTEXT
        result = convert_decoder(found.module, context=context, data=flags.data or [found.text], **options)
    else:
        example, data = found.samples[0] if found.samples else None, flags.data or found.samples[1:] or None
        result = convert(
            found.module, example, data=data, preprocess=found.preprocess, inputs=found.inputs or None, **options
        )
    print(result.report.to_text(flags.verbose), end="")
    if result:
        _save(result.model, flags.output)
        print(f"Wrote {flags.output}", file=sys.stderr)
    for path, text in ((flags.json, result.report.to_json()), (flags.html, result.report.to_html())):
        if path:
            write_text(path, text)
    return _EXIT_STATUS[result.report.verdict]


def main(words: list[str]) -> int:
    flags = _parse(words)
    return run_command("convert", lambda: _convert(flags), "interrupted")
