// The page of `milrun test`: the counts, then every case with its terminal report, failures first.

// The folder that all the cases share, with its slash.
function commonFolder(cases) {
  let folder = cases[0]?.name.replace(/[^/]*\/?$/, "") ?? "";
  for (const { name } of cases) {
    while (!name.startsWith(folder)) folder = folder.replace(/[^/]*\/$/, "");
  }
  return folder;
}

function suiteHeader({ passed, failed, cases }, folder) {
  const located = (label) => {
    const labelled = cases.filter((result) => result[`${label}_right`] !== null);
    const right = labelled.filter((result) => result[`${label}_right`]).length;
    const share = `${grouped(right)} of ${counted(labelled.length, "case")}`;
    return labelled.length > 0 && `The ${label} is right in ${share} with that label.`;
  };
  const seconds = cases.reduce((total, result) => total + result.seconds, 0);
  const notes = [`The cases took ${rounded(seconds)} seconds in all.`, located("culprit"), located("module")];
  const share = (tone, count) => count > 0 && html("div", { class: tone, style: `flex:${count}` });
  return pageHeader(
    {
      verdict: failed > 0 ? "fail" : "pass",
      subject: [counted(cases.length, "case"), folder !== "" && [muted(" in "), code(folder)]],
      headline: `${grouped(passed)} passed, ${grouped(failed)} failed`,
    },
    html("div", { class: "tally" }, share("fail", failed), share("pass", passed)),
    html("p", { class: "muted" }, separated(notes, " ")),
  );
}

function caseColumns(folder) {
  const outcome = (result) => (result.passed ? "passed" : "failed");
  const tone = (result) => (result.passed ? "pass" : "fail");
  const name = (result) => result.name.slice(folder.length);
  const located = (title, key) => ({
    title,
    width: 170,
    value: (result) => result[key],
    cell: (result) => {
      const isWrong = result[`${key}_right`] === false;
      return isWrong ? toned("caution", code(result[key] ?? "none")) : code(result[key]);
    },
  });
  return [
    { title: "Result", width: 72, value: outcome, cell: (result) => toned(tone(result), outcome(result)) },
    { title: "Case", value: name, cell: (result) => code(name(result)) },
    {
      title: "Verdict",
      help: "What milrun said. A case passes when its labels say the same",
      width: 140,
      value: (result) => result.verdict && result.verdict + (result.kind ? ` · ${result.kind}` : ""),
    },
    located("Culprit", "culprit"),
    located("Module", "module"),
    {
      title: "Seconds",
      width: 88,
      numeric: true,
      value: (result) => result.seconds,
      cell: (result) => result.seconds.toFixed(2),
    },
  ];
}

function casesSection(cases, folder) {
  const open = new Set(cases.filter((result) => !result.passed));
  const table = new Table({
    items: [...cases].sort((a, b) => a.passed - b.passed),
    columns: caseColumns(folder),
    groups: [
      { label: "Failed", has: (result) => !result.passed },
      { label: "Passed", has: (result) => result.passed },
      { label: "Wrongly located", has: (result) => result.culprit_right === false || result.module_right === false },
    ],
    pageSize: 100,
    placeholder: "Search names and reports",
    hiddenText: (result) => `${result.problem ?? ""} ${result.text}`,
    detail: (result) =>
      open.has(result) && html("pre", {}, result.problem && [toned("fail", result.problem), "\n"], result.text),
    activate: (result) => {
      if (!open.delete(result)) open.add(result);
      table.draw();
    },
  });
  return section("cases", "Cases", table.controls, table.element, muted("Click a case to show or hide its report."));
}

function showSuite(suite) {
  const folder = commonFolder(suite.cases);
  document.title = `${suite.passed} passed, ${suite.failed} failed · milrun`;
  fill(document.querySelector("main"), suiteHeader(suite, folder), casesSection(suite.cases, folder));
}

showSuite(pageData());
