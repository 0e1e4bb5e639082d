"""Loads the HTML reports of small models in headless Chromium. `scripts/test-pages` runs this; `scripts/test` does not.

Each test adds a script to a page, which acts as a reader would and leaves its findings in the dumped document.
"""

import ast
import html
import json
import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

MILRUN = Path(__file__).parents[2] / "build" / "milrun"
TENSOR = "tensor<fp16, [4, 8]>"
HOSTILE = """</script><img src=x onerror="throw 1"><!-- ]]> ' $(echo a) {{data}}"""

CHROMIUM_FLAGS = [
    "--headless",
    "--no-sandbox",  # It cannot start its own in a container, and it opens only the pages made here.
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--window-size=1200,900",
]

# Goes before the page's own script. A load of anything from outside the page shows as a violation of its policy.
WATCHER = """<script>
const faults = [];
addEventListener("error", (event) => faults.push(event.message ?? "a resource failed to load"), true);
addEventListener("securitypolicyviolation", (event) => faults.push(`blocked ${event.blockedURI}`));
</script>"""

# Goes after it. The findings go to the outermost document, which is the one that Chromium dumps.
READER = """<script>addEventListener("load", () => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const texts = (selector) => all(selector).map((element) => element.textContent);
  const press = (label) => all("button").find((button) => button.textContent.startsWith(label)).click();
  const search = (words) => Object.assign(all("input")[0], { value: words }).dispatchEvent(new Event("input"));
  const column = (title) => texts(`tr[tabindex] td:nth-child(${texts("th").indexOf(title) + 1})`);
  const point = (type, share) => {
    const { left, width } = all(".plot")[0].getBoundingClientRect();
    all(".plot")[0].dispatchEvent(new PointerEvent(type, { clientX: left + share * width }));
  };
  const seen = { sections: all("section").map((section) => section.id), badge: texts(".badge")[0] };
  try { STEPS } catch (error) { faults.push(error.stack); }
  for (const shape of all("svg *")) {
    if ([...shape.attributes].some(({ value }) => /NaN|Infinity|undefined/.test(value))) faults.push(shape.outerHTML);
  }
  faults.push(...(all("main")[0].textContent.match(/undefined|null|false|\\[object/g) ?? []));
  top.document.documentElement.dataset.findings = JSON.stringify({ faults, seen });
});</script>"""


def read(page: Path, steps: str = "", framed: bool = False) -> dict[str, Any]:
    """Returns what `steps` put in `seen`, having checked that nothing went wrong on the page."""
    text = page.read_text().replace("<body>", "<body>" + WATCHER) + READER.replace("STEPS", steps)
    if framed:
        text = f'<!doctype html><meta charset="utf-8"><iframe width="900" srcdoc="{html.escape(text)}"></iframe>'
    driven = page.with_name("driven.html")
    driven.write_text(text)
    profile = f"--user-data-dir={page.parent / 'profile'}"
    command = [os.environ.get("CHROMIUM", "chromium"), *CHROMIUM_FLAGS, profile, "--dump-dom", driven.as_uri()]
    browser = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    dumped = re.search(r'<html[^>]* data-findings="([^"]*)"', browser.stdout)
    assert dumped, browser.stderr
    findings = json.loads(html.unescape(dumped[1]))
    assert findings["faults"] == []
    return findings["seen"]


def write_chain(path: Path, factors: Sequence[float], names: Sequence[str] = ()) -> None:
    """Writes a program that multiplies its input by each factor in turn. The ops are v0, v1 and so on by default."""
    values = ["x", *map(json.dumps, names or [f"v{i}" for i in range(len(factors))])]
    ops = [f"{TENSOR} {values[i + 1]} = mul(x = {values[i]}, y = fp16({factor}));" for i, factor in enumerate(factors)]
    lines = ["program(1.0) {", f"func main<ios17>({TENSOR} x) {{", *ops, f"}} -> ({values[-1]});", "}"]
    path.write_text("\n".join(lines))


def write_inputs(folder: Path) -> np.ndarray:
    """Only the third row is large enough to overflow."""
    x = np.linspace(1, 2, 32).reshape(4, 8).astype(np.float16)
    x[2] *= 100
    np.savez(folder / "inputs.npz", x=x)
    return x.astype(np.float32)


def milrun(folder: Path, status: int, *arguments: str) -> Path:
    command = [str(MILRUN), *arguments, "--threads", "1", "--html", "page.html"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == status, result.stdout + result.stderr
    return folder / "page.html"


def audit(folder: Path, status: int, factors: Sequence[float]) -> Path:
    write_chain(folder / "model.mil", factors)
    write_inputs(folder)
    return milrun(folder, status, "parity", "model.mil", "--inputs", "inputs.npz")


def compare(folder: Path, status: int, expected: np.ndarray, *flags: str) -> Path:
    """Holds a program that triples its input to `expected`."""
    write_chain(folder / "model.mil", [2, 1.5])
    np.savez(folder / "expected.npz", v1=expected)
    return milrun(folder, status, "parity", "model.mil", "--inputs", "inputs.npz", "--expected", "expected.npz", *flags)


OVERFLOWS_AT_V2 = [1.1, 30, 40, 0.001, 0.7]


def test_a_failure_shows_its_cause_and_evidence(tmp_path: Path) -> None:
    seen = read(
        audit(tmp_path, 1, OVERFLOWS_AT_V2),
        """
        seen.where = texts("#where dd")[0];
        seen.snippets = texts(".snippet pre");
        seen.mark = texts("#depth .fail text");
        seen.heights = [...all("#depth .line")[0].points].map((at) => at.y);
        seen.nodes = texts(".node code");
        seen.culprit = texts(".node.culprit code");
        seen.budgets = all(".budget, .bracket").length;
        seen.edges = all(".graph path").length;
        seen.infinite = texts("rect.infinite title");
        const [cells, row] = [all("#outputs .lane")[0].getBBox(), all(".cells .infinite")[0].getBBox()];
        seen.rows = [row.y - cells.y, row.height].map((length) => Math.round((4 * length) / cells.height));
        """,
    )
    assert seen["sections"] == ["where", "advice", "depth", "graph", "outputs", "ops"]
    assert seen["badge"] == "fail · overflow"
    assert seen["where"] == "mul v2"
    assert "op_selector" in seen["snippets"][0]
    assert seen["snippets"][1].startswith("milrun parity model.mil --inputs inputs.npz")
    assert seen["mark"] == ["culprit: mul v2"]
    before, after = seen["heights"][:2], seen["heights"][2:]
    assert len(set(after)) == 1 and after[0] < min(before), "the infinite errors share the top lane"
    assert (seen["nodes"], seen["culprit"], seen["edges"]) == (["v0", "v1", "v2", "v3", "v4"], ["v2"], 4)
    assert seen["budgets"] == 2
    assert seen["infinite"] == ["8 elements"]
    assert seen["rows"] == [2, 1], "the map marks the third row alone"


def test_the_table_sorts_filters_and_selects(tmp_path: Path) -> None:
    seen = read(
        audit(tmp_path, 1, OVERFLOWS_AT_V2),
        """
        press("Peak"); seen.largest = column("Name");
        press("Peak"); seen.smallest = column("Name");
        press("fp16 headroom"); seen.tightest = column("Name")[0];
        press("Low headroom"); seen.low = column("Name"); press("Low headroom");
        search("nothing"); seen.none = column("Name");
        search("MUL v4"); seen.found = column("Name");
        all("tr[tabindex]")[0].click(); seen.selected = texts(".node[aria-current] code");
        press("Back to the culprit"); seen.back = texts(".node[aria-current] code");
        """,
    )
    assert seen["largest"] == ["v2", "v1", "v3", "v0", "v4"]  # 264000, 6600, 264, 220 and 185.
    assert seen["smallest"] == seen["largest"][::-1]
    assert (seen["tightest"], seen["low"]) == ("v2", ["v2"])
    assert (seen["none"], seen["found"]) == ([], ["v4"])
    assert (seen["selected"], seen["back"]) == (["v4"], ["v2"])


def test_a_pass_shows_in_a_notebook_frame(tmp_path: Path) -> None:
    page = compare(tmp_path, 0, 3 * write_inputs(tmp_path))
    seen = read(page, 'seen.points = all("#depth .line")[0].points.length; seen.red = texts(".fail");', framed=True)
    assert seen["badge"] == "pass"
    assert seen["sections"] == ["where", "advice", "depth", "graph", "outputs", "ops"]
    assert (seen["points"], seen["red"]) == (2, [])


def test_a_wrong_function_is_drawn_against_the_source(tmp_path: Path) -> None:
    page = compare(tmp_path, 1, 4 * write_inputs(tmp_path), "--atol", "0.1", "--rtol", "0")
    seen = read(page, 'seen.wrong = texts(".node .fail"); seen.budgets = all(".budget, .bracket").length;')
    assert seen["badge"] == "fail · logic"
    assert seen["wrong"] == ["0.25"]
    assert seen["budgets"] == 0, "a tolerance replaces the budget"


def test_a_wrong_shape_shows_both_shapes(tmp_path: Path) -> None:
    seen = read(compare(tmp_path, 1, write_inputs(tmp_path)[:3]), 'seen.output = texts("summary > *");')
    assert seen["badge"] == "fail · shape"
    assert seen["output"] == ["v1", "[4, 8]", "expected [3, 8]"]


def test_an_error_shows_only_its_message_and_its_fix(tmp_path: Path) -> None:
    seen = read(milrun(tmp_path, 2, "parity", "missing.mlpackage"), 'seen.headline = texts("h1")[0];')
    assert (seen["badge"], seen["sections"]) == ("error", ["advice"])
    assert "missing.mlpackage" in seen["headline"]


def test_5000_ops_make_a_small_document_that_reaches_each(tmp_path: Path) -> None:
    factors = [-1.0] * 5000
    factors[3210:3212] = [1000, 0.001]
    seen = read(
        audit(tmp_path, 1, factors),
        """
        seen.elements = all("*").length;
        seen.culprit = texts("tr.culprit code");
        press("#"); press("#"); seen.last = column("Name")[0];
        press("Next"); seen.position = texts(".pager span")[0];
        search("v4321"); seen.found = column("Name");
        const points = () => all("#depth .line")[0].points.length;
        point("pointerdown", 0.5); point("pointerup", 0.51); seen.zoomed = points();
        point("pointerdown", 0.5); point("pointerup", 0.5); seen.clicked = texts(".node[aria-current] code")[0];
        press("Show all"); seen.whole = points();
        """,
    )
    assert seen["elements"] < 2000
    assert seen["culprit"] == ["v3210"]
    assert (seen["last"], seen["position"], seen["found"]) == ("v4999", "26\u201350 of 5,000", ["v4321"])
    assert 40 < seen["zoomed"] < 70 < seen["whole"] < 1000
    assert 2300 < int(seen["clicked"][1:]) < 2500


def test_hostile_names_stay_text(tmp_path: Path) -> None:
    model = HOSTILE.replace("/", "") + ".mil"
    write_chain(tmp_path / model, [0.125, 125, 0.001], ["calm", HOSTILE, HOSTILE + "\x1b"])
    # A fix names an op only to tell it from others of its type, as it does with products.
    text = (tmp_path / model).read_text()
    for factor in (0.125, 125):
        weight = f"weight = tensor<fp16, [8, 8]>({[factor] * 64})"
        text = re.sub(rf"mul(\(x = .*), y = fp16\({factor}\)", rf"linear\1, {weight}", text)
    (tmp_path / model).write_text(text)
    write_inputs(tmp_path)
    page = milrun(tmp_path, 1, "parity", model, "--inputs", "inputs.npz", "--junit", "junit.xml")
    seen = read(page, 'seen.names = column("Name"); seen.images = all("img"); seen.snippets = texts(".snippet pre");')
    assert (seen["names"], seen["images"]) == (["calm", HOSTILE, HOSTILE + "\\x1b"], [])
    selector, rerun = seen["snippets"]
    assert HOSTILE in [node.value for node in ast.walk(ast.parse(selector)) if isinstance(node, ast.Constant)]
    assert shlex.split(rerun)[:3] == ["milrun", "parity", model]
    assert HOSTILE in ElementTree.parse(tmp_path / "junit.xml").findtext(".//failure", "")


def test_check_colours_the_graph_and_links_its_findings(tmp_path: Path) -> None:
    ops = [
        f"{TENSOR} first = relu(x = x);",
        f"{TENSOR} {json.dumps(HOSTILE)} = tan(x = first);",
        f"{TENSOR} clamped = clamped_relu(x = {json.dumps(HOSTILE)}, alpha = fp16(0), beta = fp16(6));",
        "tensor<fp16, [4]> last = matmul(x = clamped, y = v);",
    ]
    header = f"program(1.0) {{ func main<ios17>({TENSOR} x, tensor<fp16, [8]> v) {{"
    (tmp_path / "model.mil").write_text("\n".join([header, *ops, "} -> (last); }"]))
    seen = read(
        milrun(tmp_path, 1, "check", "model.mil"),
        """
        seen.findings = texts("#findings li");
        seen.needs = texts("header dd");
        seen.answers = column("Engine");
        seen.selected = texts("tr.selected code");
        seen.colours = new Set(all(".node").map((node) => getComputedStyle(node).backgroundColor)).size;
        all("#engine li a, #engine li button")[0].click(); seen.clicked = texts("tr.selected code");
        press("Unknown"); seen.unknown = column("Name");
        seen.images = all("img");
        """,
    )
    assert (seen["badge"], seen["sections"]) == ("refused", ["findings", "engine", "graph", "ops"])
    assert seen["needs"] == ["iOS 17 or macOS 14, at least"]
    assert len(seen["findings"]) == 1 and "rank_1_matmul · evidence A" in seen["findings"][0]
    assert (seen["answers"], seen["colours"]) == (["can", "splits", "unknown", "can"], 3)
    assert (seen["selected"], seen["clicked"], seen["unknown"]) == (["last"], [HOSTILE], ["clamped"])
    assert seen["images"] == []


def test_a_suite_of_3000_cases_puts_failures_first(tmp_path: Path) -> None:
    write_chain(tmp_path / "model.mil", [2])
    np.savez(tmp_path / "expected.npz", v0=2 * write_inputs(tmp_path))
    for number in range(3000):
        case = tmp_path / "cases" / f"case{number:04}"
        (case / "model.mlpackage").mkdir(parents=True)
        for name in ["model.mlpackage/model.mil", "inputs.npz", "expected.npz"]:
            (case / name).hardlink_to(tmp_path / Path(name).name)
        verdict = "fail" if number in (1234, 2999) else "pass"
        (case / "case.json").write_text(json.dumps({"verdict": verdict, "atol": 0, "rtol": 0}))
    seen = read(
        milrun(tmp_path, 1, "test", "cases", "--jobs", "1"),
        """
        seen.headline = texts("h1")[0];
        seen.elements = all("*").length;
        seen.first = column("Case").slice(0, 3);
        seen.reports = texts(".detail pre");
        press("Failed"); seen.failed = column("Case"); press("Failed");
        search("case2718"); all("tr[tabindex]")[0].click(); seen.opened = texts(".detail pre");
        """,
    )
    assert seen["headline"] == "2,998 passed, 2 failed"
    assert seen["elements"] < 2000
    assert seen["first"] == ["case1234", "case2999", "case0000"]
    assert len(seen["reports"]) == 2 and "PASS cases/case1234" in seen["reports"][0]
    assert seen["failed"] == ["case1234", "case2999"]
    assert len(seen["opened"]) == 1 and seen["opened"][0].startswith("PASS cases/case2718")
