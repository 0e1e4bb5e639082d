// The page of `milrun parity`: the cause, where it lies and what to do, then the evidence.

// What a kind of failure means, where its summary does not say.
const MEANING_OF_KIND = {
  logic: "No choice of precision fixes this.",
  overflow: "An infinity or NaN arises on the way that the run at fp64 does not have.",
  compression: "Weights or activations have lost too much to quantization, palettization or pruning.",
  kernel: "This says nothing about the model.",
};

function verdictHeader(report) {
  const { verdict, kind, model, source, kernels } = report;
  const against = source ? [muted(" against "), code(source)] : report.outputs.length > 0 && muted(" against fp64");
  const notes = [
    MEANING_OF_KIND[kind],
    verdict === "error" && !report.partial && "Nothing could be judged.",
    kernels &&
      `Kernels: ${counted(kernels.compared, "op")} compared with libtorch, ` +
        `${grouped(kernels.skipped)} skipped, ${grouped(kernels.differing)} differ.`,
  ].filter(Boolean);
  const headline = capitalized(report.headline);
  return pageHeader(
    { verdict, kind, subject: model && [code(model), against], headline },
    notes.length > 0 && html("p", { class: "muted" }, notes.join(" ")),
  );
}

function whereSection(report, network) {
  const { culprit, culprit_type, source_op, module, mil_ops } = report;
  const isPass = report.verdict === "pass";
  const tightest = network.ops.filter((op) => op.headroom !== null).sort((a, b) => a.headroom - b.headroom)[0];
  const list = facts({
    Culprit: culprit && [html("b", {}, culprit_type), " ", opLink(network, culprit)],
    "Source op": source_op && code(source_op.name),
    Module: module && code(module),
    File: source_op?.file && code(source_op.file + (source_op.line ? `:${source_op.line}` : "")),
    Example: report.example || null,
    "MIL ops": mil_ops.length > 1 && opLinks(network, mil_ops),
    "Least headroom": isPass && tightest && [
      toned(headroomTone(tightest), `${rounded(tightest.headroom)} ×`),
      ` to the fp16 limit, at ${tightest.type} `,
      opLink(network, tightest.name),
    ],
  });
  return list && section("where", isPass ? "Margin" : "Where", null, list);
}

function snippet(caption, text) {
  // A browser would break a line after the dashes of a flag.
  const pieces = text.split(/(--[a-z]+)/).map((piece, i) => (i % 2 ? html("span", { class: "flag" }, piece) : piece));
  const block = html("pre", {}, pieces);
  const button = control("Copy", async () => {
    getSelection().selectAllChildren(block);
    try {
      await navigator.clipboard.writeText(block.textContent);
      fill(button, "Copied");
    } catch {
      // A notebook's frame may have no right to the clipboard.
      fill(button, "Selected");
    }
    setTimeout(() => fill(button, "Copy"), 1500);
  });
  return html("div", {}, html("p", {}, caption), html("div", { class: "snippet" }, block, button));
}

function adviceSection(report, network) {
  const { reasons, fixes, untried, device, keep_fp32, op_selector, rerun } = report;
  const fixPart = ({ text, code: lines }) => {
    const ops = lines && lines === op_selector && [" (", opLinks(network, keep_fp32), ")"];
    return lines ? snippet([text, ops, ":"], lines) : html("p", {}, `${text}.`);
  };
  const parts = [
    reasons.length > 0 && html("ul", {}, reasons.map((reason) => html("li", {}, reason))),
    facts({ Untried: untried.join("; ") || null, Needs: device?.summary }),
    ...fixes.map(fixPart),
    rerun && snippet("To repeat this failure:", rerun),
  ];
  const title = report.verdict === "pass" ? "Notes" : "Why, and what to change";
  return parts.some(Boolean) && section("advice", title, null, parts);
}

function warningsSection({ warnings }, network) {
  const item = ({ op, message }) => html("li", {}, op && [opLink(network, op), ": "], message);
  return warnings.length > 0 && section("warnings", "Warnings", null, html("ul", {}, warnings.map(item)));
}

// The meter fills as the peak climbs through the 16 powers of two from 1 to fp16's limit.
function headroomCell(op) {
  if (op.headroom === null) return muted("–");
  const used = clamp(1 - Math.log2(op.headroom) / 16, 0, 1);
  const tone = headroomTone(op);
  const meter = html("span", { class: classes("meter", tone) }, html("i", { style: `width:${100 * used}%` }));
  return [toned(tone, `${rounded(op.headroom)} ×`), meter];
}

function opColumns(network) {
  const isOverBudget = (op) => network.isOverBudget(op);
  const leavesSource = (op) => network.leavesSource(op);
  const measure = (title, key, help, isWrong) => ({
    title,
    help,
    width: 78,
    numeric: true,
    value: (op) => op[key],
    cell: (op) => (op[key] ? toned(isWrong?.(op) && "fail", rounded(op[key])) : muted(rounded(op[key]))),
  });
  const any = (key) => network.ops.some((op) => op[key] !== null);
  return [
    { title: "#", width: 50, numeric: true, ascending: true, value: (op) => op.position },
    { title: "Name", width: 210, value: (op) => op.name, cell: (op) => code(op.name) },
    { title: "Op", width: 106, value: (op) => op.type },
    any("module") && { title: "Module", width: 126, value: (op) => op.module },
    { title: "Result", width: 130, value: typeText, cell: (op) => muted(typeText(op)) },
    measure("vs fp64", "error", "The declared precision against fp64", isOverBudget),
    any("source_error") && measure("vs source", "source_error", "The run at fp64 against the source", leavesSource),
    any("noise") && measure("Noise", "noise", "How far rounding alone moves the result"),
    measure("Peak", "peak", "The largest finite magnitude at fp64"),
    any("headroom") && {
      ...measure("fp16 headroom", "headroom", "How many times larger the result could be before it overflows"),
      width: 130,
      ascending: true,
      cell: headroomCell,
    },
  ].filter(Boolean);
}

function errorTable(network) {
  return opsSection(network, {
    columns: opColumns(network),
    groups: [
      { label: "Over budget", has: (op) => network.isOverBudget(op) },
      { label: "Off the source", has: (op) => network.leavesSource(op) },
      { label: "Low headroom", has: headroomTone },
    ],
    placeholder: "Filter by name, op or module",
  });
}

function showReport(report) {
  const network = new Network(report);
  const hasOps = network.ops.length > 0;
  const views = hasOps ? [new DepthChart(network), graphView(network)] : [];
  document.title = printable(`${report.verdict.toUpperCase()} ${report.model ?? ""} · milrun`);
  fill(
    document.querySelector("main"),
    verdictHeader(report),
    appSection(report),
    html("div", { class: "findings" }, whereSection(report, network), adviceSection(report, network)),
    sizesSection(report),
    metricsSection(report),
    worstSection(report),
    costsSection(report, network),
    views.map((view) => view.element),
    outputsSection(report),
    warningsSection(report, network),
    hasOps && errorTable(network),
  );
  for (const view of views) view.start();
}

showReport(pageData());
