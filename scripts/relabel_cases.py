"""Gives unpacked cases the labels of a list: usage: relabel_cases.py LIST.json CASES

Their own labels say whether a conversion is right on one input. A pass of milrun's says more: that it can ship.
"""

import json
import sys
from pathlib import Path

if __name__ == "__main__":
    for group in json.loads(Path(sys.argv[1]).read_text()):
        for name in group["cases"]:
            file = Path(sys.argv[2], name, "case.json")
            file.write_text(json.dumps(json.loads(file.read_text()) | group["labels"]))
