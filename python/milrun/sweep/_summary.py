"""What a sweep found: as the fields of `sweep.json`, and from those as text and as a page."""

from __future__ import annotations

from collections import Counter, defaultdict
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

from milrun.sweep._baseline import Baseline
from milrun.sweep._findings import Finding
from milrun.sweep._plan import operator_of
from milrun.sweep._results import OUTCOMES, Result, Unit

FORMAT = 1
Summary = dict[str, Any]


def _counts(results: list[Result]) -> dict[str, int]:
    return {outcome: sum(result.outcome == outcome for result in results) for outcome in OUTCOMES}


def summarize(units: list[Unit], findings: list[Finding], baseline: Baseline, settings: dict[str, Any]) -> Summary:
    by_operator: defaultdict[str, list[Result]] = defaultdict(list)
    for unit in sorted(units, key=lambda unit: unit.name.lower()):
        if unit.results:
            by_operator[operator_of(unit.name)] += unit.results
    results = [result for unit in units for result in unit.results]

    def described(finding: Finding) -> dict[str, Any]:
        shown = {name: value for name, value in vars(finding).items() if name not in ("wrong", "examples")}
        shown["calls"] = {
            key: sorted(f"{unit}#{each.draw}" for unit, each in calls) for key, calls in finding.wrong.items()
        }
        folder = None if finding.doubt else f"findings/{finding.folder_name}"
        return {**shown, "folder": folder, "new": not finding.doubt and baseline.is_new(finding, settings)}

    def reasons(results: list[Result]) -> list[dict[str, Any]]:
        counted = Counter((result.outcome, result.kind, result.reason) for result in results if result.reason)
        return [
            dict(zip(("outcome", "kind", "reason"), key, strict=True), calls=count)
            for key, count in counted.most_common()
        ]

    return {
        "format": FORMAT,
        "settings": settings,
        "finished": all(unit.is_finished for unit in units),
        "calls": len(results),
        "outcomes": _counts(results),
        "seconds": sum(result.seconds for result in results),
        "milrun_seconds": sum(result.milrun_seconds for result in results),
        "findings": [described(finding) for finding in findings if not finding.doubt],
        "unconfirmed": [described(finding) for finding in findings if finding.doubt],
        "gone": baseline.gone(findings, units),
        "operators": [
            {"name": name, "outcomes": _counts(each), "reasons": reasons(each)} for name, each in by_operator.items()
        ],
    }


def _headline(summary: Summary) -> str:
    findings = summary["findings"]
    return f"{len(findings)} findings, {sum(each['new'] for each in findings)} new, {len(summary['gone'])} gone"


def _extent(summary: Summary) -> str:
    outcomes = ", ".join(f"{count} {outcome}" for outcome, count in summary["outcomes"].items())
    return f"{summary['calls']} calls of {len(summary['operators'])} operators: {outcomes}"


def to_text(summary: Summary) -> str:
    lines = [
        f"{'NEW  ' if each['new'] else 'known'} {each['key']} ({each['condition']}): {each['folder']}"
        for each in summary["findings"]
    ]
    lines += [f"unconfirmed {each['key']}: {each['doubt']}" for each in summary["unconfirmed"]]
    lines += [f"gone  {key}" for key in summary["gone"]]
    lines.append(_extent(summary))
    share = summary["milrun_seconds"] / max(summary["seconds"], 1e-9)
    lines.append(f"{summary['seconds']:.0f} s of CPU time, of which judging took {share:.0%}")
    if not summary["finished"]:
        lines.append("the time is up; the same command goes on from here")
    return "\n".join([*lines, _headline(summary)])


def _finding_html(finding: dict[str, Any]) -> str:
    facts = {
        "Operators": ", ".join(finding["operators"]),
        "Condition": finding["condition"],
        "Stage": finding["stage"],
        "What": finding["summary"],
        "Fix": finding["way_round"],
        "Not confirmed": finding["doubt"],
        "Folder": finding["folder"],
    }
    rows = "".join(f"<dt>{name}</dt><dd>{escape(text)}</dd>" for name, text in facts.items() if text)
    badge = '<span class="new">new</span> ' * finding["new"]
    title = f"{badge}<b>{escape(finding['key'])}</b> <i>{escape(finding['condition'])}</i>"
    return f"<details><summary>{title}</summary><dl>{rows}</dl><pre>{escape(finding['script'])}</pre></details>"


def _bar(outcomes: dict[str, int]) -> str:
    parts = (
        f'<span class="{name.split()[0]}" style="flex: {count}"></span>' for name, count in outcomes.items() if count
    )
    return f'<div class="bar">{"".join(parts)}</div>'


def _reason_html(reason: dict[str, Any]) -> str:
    kind = f" ({reason['kind']})" if reason["kind"] else ""
    return f"<li>{reason['calls']} {reason['outcome']}{kind}: {escape(reason['reason'])}</li>"


def _operator_html(operator: dict[str, Any]) -> str:
    name = escape(operator["name"])
    reasons = "".join(map(_reason_html, operator["reasons"][:8]))
    first = f"<details><summary>{name}</summary><ul>{reasons}</ul></details>" if reasons else name
    counts = "".join(f"<td>{count or ''}</td>" for count in operator["outcomes"].values())
    return f"<tr><th>{first}</th><td>{_bar(operator['outcomes'])}</td>{counts}</tr>"


def to_html(summary: Summary) -> str:
    sections = {
        "Findings": [_finding_html(each) for each in sorted(summary["findings"], key=lambda each: not each["new"])],
        "Gone": [f"<p>{escape(key)}</p>" for key in summary["gone"]],
        "Not confirmed": [_finding_html(each) for each in summary["unconfirmed"]],
    }
    # The operators that the converter takes come first, and among those the ones that it gets wrong.
    operators = sorted(
        summary["operators"], key=lambda each: (not each["outcomes"]["wrong"], not each["outcomes"]["pass"])
    )
    return Template(files("milrun.sweep").joinpath("page.html").read_text(encoding="utf-8")).substitute(
        headline=escape(f"coremltools {summary['settings']['coremltools']}: {_headline(summary)}"),
        extent=escape(_extent(summary)),
        bar=_bar(summary["outcomes"]),
        sections="\n".join(
            f"<section><h2>{title}</h2>{''.join(parts)}</section>" for title, parts in sections.items() if parts
        ),
        outcomes="".join(f'<th><span class="key {name.split()[0]}"></span>{name}</th>' for name in OUTCOMES),
        rows="\n".join(map(_operator_html, operators)),
    )
