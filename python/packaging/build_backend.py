"""What pip calls to build the package: scikit-build-core in an environment of its own, then auditwheel.

pip throws away its clone of a git URL, and that environment with it, so the wheel must take along all that it links.
"""

import json
import os
import platform
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import nanobind
from scikit_build_core import build
from scikit_build_core.build import build_sdist, prepare_metadata_for_build_wheel

__all__ = ["build_sdist", "build_wheel", "prepare_metadata_for_build_wheel"]

_ENVIRONMENT = Path("build/wheel-env")


def _set_up_environment() -> dict[str, str]:
    # pip isolates a build through PYTHONPATH, which would mislead the environment's own Python.
    outside = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = ["bash", "-ec", "source python/packaging/environment.sh >&2; env -0"]
    listing = os.fsdecode(subprocess.run(command, env=outside, stdout=subprocess.PIPE, check=True).stdout)
    return dict(entry.split("=", 1) for entry in listing.split("\0") if entry)


def _write_licences(environment: Path, file: Path) -> None:
    """Those of the conda packages whose code is in the wheel."""
    records = [json.loads(record.read_text()) for record in environment.glob("conda-meta/*.json")]
    packages = {record["name"]: record for record in records}
    linked = ["libexif", "libgomp", "libhwy", "libjpeg-turbo", "libpng", "libprotobuf", "libstdcxx", "libzip"]
    for name in linked:
        needs = (need.split()[0] for need in packages[name]["depends"])
        linked += [need for need in needs if need in packages and need not in linked]
    compiled_in = ["cli11", "eigen", "flatbuffers", "nanobind", "nlohmann_json", "xtensor", "xtl"]
    file.parent.mkdir(exist_ok=True)
    with file.open("wb") as text:
        for package in (packages[name] for name in sorted([*linked, *compiled_in])):
            text.write(f"\n==== {package['name']} {package['version']}: {package['license']}\n\n".encode())
            licences = sorted(Path(package["extracted_package_dir"]).glob("info/licenses/**/*"))
            text.writelines(licence.read_bytes() for licence in licences if licence.is_file())


def build_wheel(
    wheel_directory: str, config_settings: dict[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    environment = _set_up_environment()
    for name in os.environ.keys() - environment.keys() - {"PYTHONPATH"}:
        del os.environ[name]
    os.environ.update(environment)
    os.environ["CMAKE_BUILD_PARALLEL_LEVEL"] = environment.get("MILRUN_BUILD_JOBS", str(os.cpu_count()))
    _write_licences(_ENVIRONMENT, Path("build/wheel/THIRD-PARTY"))
    libraries = [*_ENVIRONMENT.glob("lib/libabsl_*.so"), _ENVIRONMENT / "lib/libhwy.so"]
    subprocess.run(["python", "python/packaging/backport.py", *libraries], env=environment, check=True)
    definitions = {"CMAKE_PREFIX_PATH": str(_ENVIRONMENT.resolve()), "nanobind_DIR": nanobind.cmake_dir()}
    settings = {f"cmake.define.{name}": value for name, value in definitions.items()} | (config_settings or {})

    with tempfile.TemporaryDirectory() as bare, tempfile.TemporaryDirectory(dir=wheel_directory) as repaired:
        wheel = Path(bare, build.build_wheel(bare, settings))
        tag = ["--plat", f"manylinux_2_28_{platform.machine()}", "--only-plat"]
        subprocess.run(["auditwheel", "repair", *tag, "--wheel-dir", repaired, wheel], env=environment, check=True)
        (wheel,) = Path(repaired).iterdir()
        if "-abi3-" in wheel.name:
            subprocess.run(["abi3audit", "--strict", wheel], env=environment, check=True)
        return wheel.replace(Path(wheel_directory, wheel.name)).name
