// The page of `milrun check`: whether the model loads, then what the Neural Engine can run of it.

const answerText = (op) => html("span", { class: `answer ${engineAnswer(op)}` }, op.splits ? "splits" : engineAnswer(op));

class Placement extends OpGraph {
  constructor(check) {
    super(check.ops);
    const blamed = check.findings.map(({ op }) => this.byName.get(op)).find(Boolean);
    const notable = this.ops.find((op) => op.splits) ?? this.ops.find((op) => op.neural_engine === false);
    this.selected = blamed ?? notable ?? this.ops[0];
    this.caption = null;
  }

  node(op) {
    return { class: "tinted", corner: answerText(op) };
  }

  describe(op) {
    const parts = [[`${op.position} `, code(op.name)], `${op.type} ${typeText(op)}`, op.module, op.reason];
    return separated(parts, " · ");
  }
}

function findingsSection({ findings }, network) {
  const item = ({ severity, op, message, rule, grade, evidence }) =>
    html(
      "li",
      {},
      html("p", {}, toned(severity === "refused" ? "fail" : "caution", severity), " ", op && [opLink(network, op), ": "], message),
      muted(code(rule), grade && ` · evidence ${grade}: ${evidence}`),
    );
  return findings.length > 0 && section("findings", "Findings", null, html("ul", {}, findings.map(item)));
}

// All ops in order. Those that cannot run are drawn last and no thinner than two pixels, so that one in thousands shows.
function opStrip(network) {
  const { length } = network.ops;
  const runs = [];
  for (const op of network.ops) {
    if (runs.at(-1)?.answer === engineAnswer(op)) runs.at(-1).width += 1;
    else runs.push({ answer: engineAnswer(op), x: op.position, width: 1 });
  }
  const bar = ({ answer, x, width }) =>
    svg("rect", { class: answer, x, y: 4, height: 18, width: Math.max(width, answer === "cannot" ? length / 550 : 0) });
  const bars = ["can", "unknown", "cannot"].map((answer) => runs.filter((run) => run.answer === answer).map(bar));
  const mark = svg("line", { y1: 0, y2: 26 });
  const moveMark = (op) => configure(mark, { x1: op.position + 0.5, x2: op.position + 0.5 });
  network.onSelect(moveMark);
  moveMark(network.selected);
  const click = (event) => {
    const { left, width } = event.currentTarget.getBoundingClientRect();
    network.select(network.ops[clamp(Math.floor(((event.clientX - left) / width) * length), 0, length - 1)]);
  };
  return svg("svg", { class: "strip", viewBox: `0 0 ${length} 26`, preserveAspectRatio: "none", click }, bars, mark);
}

function splitList(network) {
  const byReason = new Map();
  for (const op of network.ops.filter(({ splits }) => splits)) {
    if (!byReason.has(op.reason)) byReason.set(op.reason, []);
    byReason.get(op.reason).push(op.name);
  }
  const item = ([reason, names]) => html("li", {}, opLinks(network, names, 6), `: ${reason}`);
  return byReason.size > 0 && html("ul", {}, [...byReason].map(item));
}

function engineSection({ neural_engine: engine }, network) {
  const answers = ENGINE_ANSWERS.filter((answer) => engine[answer].share > 0);
  const part = (answer) => html("div", { class: answer, style: `flex:${engine[answer].share}` });
  const keys = answers.map((answer) => legendKey(answer, `${answer} ${percent(engine[answer].share)}`));
  return section(
    "engine",
    "Neural Engine",
    muted("what it can run; Core ML chooses what it does run"),
    html("p", {}, `${engine.summary}.`),
    facts({
      "Multiply-adds": answers.length > 0 && [html("div", { class: "shares" }, answers.map(part)), html("div", { class: "row" }, keys)],
      "Ops in order": opStrip(network),
      "Split by": splitList(network),
    }),
  );
}

function placementTable(network) {
  const work = (op) => (op.multiply_adds ? rounded(op.multiply_adds) : muted(op.multiply_adds === null ? "?" : "–"));
  return opsSection(network, {
    columns: [
      { title: "#", width: 50, numeric: true, ascending: true, value: (op) => op.position },
      { title: "Name", width: 200, value: (op) => op.name, cell: (op) => code(op.name) },
      { title: "Op", width: 116, value: (op) => op.type },
      { title: "Result", width: 140, value: typeText, cell: (op) => muted(typeText(op)) },
      { title: "Multiply-adds", width: 104, numeric: true, value: (op) => op.multiply_adds, cell: work },
      { title: "Engine", width: 80, value: engineAnswer, cell: answerText },
      { title: "Why", value: (op) => op.reason },
    ],
    groups: [
      { label: "Split the model", has: (op) => op.splits },
      { label: "Cannot", has: (op) => op.neural_engine === false },
      { label: "Unknown", has: (op) => op.neural_engine === null },
    ],
    placeholder: "Filter by name, op or reason",
    hiddenText: (op) => op.module,
  });
}

function showCheck(check) {
  const network = new Placement(check);
  const graph = network.ops.length > 0 && graphView(network);
  const verdict = check.refused ? "refused" : "ok";
  document.title = printable(`${verdict.toUpperCase()} ${check.model ?? ""} · milrun`);
  fill(
    document.querySelector("main"),
    pageHeader(
      { verdict, tone: check.refused ? "fail" : "pass", subject: check.model && code(check.model), headline: capitalized(check.summary) },
      facts({ Needs: check.needs.summary }),
    ),
    findingsSection(check, network),
    graph && [engineSection(check, network), graph.element, placementTable(network)],
  );
  if (graph) graph.start();
}

showCheck(pageData());
