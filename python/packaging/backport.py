"""Makes the libraries that a wheel bundles load beside an old C++ runtime. Usage: backport.py LIBRARY...

conda-forge builds them for an old C library but a new C++ runtime, of which they need a few recent functions. The
extension has those and exports them, so the libraries are edited to take them from anywhere. auditwheel refuses the
wheel if they need one more.
"""

import re
import sys
from pathlib import Path

import lief

EXPORTS = Path(__file__).parents[1] / "native/exports.map"


def drop_versions(file: Path, names: set[str]) -> None:
    library = lief.ELF.parse(file)
    assert library is not None, f"{file} is no library"
    imports = {symbol.name: symbol.symbol_version for symbol in library.dynamic_symbols if symbol.imported}
    versions = {
        name: each.symbol_version_auxiliary.name
        for name, each in imports.items()
        if each and each.has_auxiliary_version
    }
    if names.isdisjoint(versions):
        return
    for name in names.intersection(versions):
        imports[name].as_global()
    unneeded = set(versions.values()) - {version for name, version in versions.items() if name not in names}
    for requirement in library.symbols_version_requirement:
        for version in unneeded:
            requirement.remove_aux_requirement(version)
    file.unlink()  # It is a hard link into conda's cache.
    library.write(file)


if __name__ == "__main__":
    exported = set(re.findall(r"(\w+);", EXPORTS.read_text()))
    for path in {Path(argument).resolve() for argument in sys.argv[1:]}:
        drop_versions(path, exported)
