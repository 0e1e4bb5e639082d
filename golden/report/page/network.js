// Ops as a graph, and which of them is selected. The chart, the graph and the table all follow it.
class OpGraph {
  constructor(ops) {
    this.ops = ops.map((op, position) => ({ ...op, position, users: [] }));
    for (const op of this.ops) {
      op.arguments = [...new Set(op.arguments)].map((position) => this.ops[position]).filter(Boolean);
      for (const argument of op.arguments) argument.users.push(op);
    }
    this.byName = new Map(this.ops.map((op) => [op.name, op]));
    this.listeners = [];
  }

  select(op) {
    this.selected = op;
    for (const listener of this.listeners) listener(op);
  }

  onSelect(listener) {
    this.listeners.push(listener);
  }
}

// The ops of a parity report.
class Network extends OpGraph {
  constructor(report) {
    super(report.ops);
    for (const op of this.ops) {
      for (const key of ["error", "noise", "source_error"]) op[key] = magnitude(op[key]);
    }
    this.culprit = this.byName.get(report.culprit);
    this.sourceOp = report.source_op;
    this.kin = new Set(report.mil_ops.map((name) => this.byName.get(name))); // The ops that stand for `sourceOp`.
    this.hasSourceErrors = this.ops.some((op) => op.source_error !== null);
    this.budget = report.budget; // Null where a tolerance decided instead.
    this.noiseLimit = report.noise_limit;
    // A wrong function shows against the source, and every other failure against the run at fp64.
    this.isWrongFunction = ["logic", "shape", "compression"].includes(report.kind) && this.hasSourceErrors;
    this.selected = this.culprit ?? this.ops.reduce((worst, op) => (op.error > worst.error ? op : worst), this.ops[0]);
  }

  // What `graphView` shows.
  get caption() {
    return [
      `with each op's error against ${this.isWrongFunction ? "the source" : "fp64"}`,
      this.sourceOp && this.kin.size > 1 && ["; the shaded ops stand for ", code(this.sourceOp.name)],
    ];
  }

  node(op) {
    const [error, isWrong] = this.isWrongFunction
      ? [op.source_error, this.leavesSource(op)]
      : [op.error, this.isOverBudget(op)];
    return {
      class: classes(op === this.culprit && "culprit", this.kin.has(op) && "kin"),
      corner: error !== null && toned(isWrong && "fail", rounded(error)),
      footer: headroomTone(op) && toned(headroomTone(op), `${op.dtype}, peak ${rounded(op.peak)}`),
    };
  }

  describe(op) {
    const measure = (label, value) => value !== null && `${label} ${rounded(value)}`;
    const parts = [
      [`${op.position} `, code(op.name)],
      `${op.type} ${typeText(op)}`,
      measure("against fp64", op.error),
      measure("against the source", op.source_error),
      measure("noise", op.noise),
      measure("peak", op.peak),
      op.module,
    ];
    return separated(parts, " · ");
  }

  isOverBudget(op) {
    return op.error > (this.budget ?? Number.MAX_VALUE);
  }

  leavesSource(op) {
    return op.source_error === Infinity || (op.noise !== null && op.source_error > this.noiseLimit * op.noise);
  }
}

const typeText = (op) => op.dtype + (op.shape ? shapeText(op.shape).replaceAll(" ", "") : "");

// Whether the Neural Engine can run an op. The words are class names too.
const ENGINE_ANSWERS = ["can", "cannot", "unknown"];
const engineAnswer = (op) => ENGINE_ANSWERS[op.neural_engine === null ? 2 : op.neural_engine ? 0 : 1];
const legendKey = (swatch, label) => html("span", { class: "key" }, html("i", { class: swatch }), label);

// An op's name, which leads to it in the graph if the report lists it.
function opLink(network, name) {
  const op = network.byName.get(name);
  if (!op) return code(name);
  const click = () => {
    network.select(op);
    document.getElementById("graph").scrollIntoView({ block: "nearest" });
  };
  return html("button", { class: "link", click }, code(name));
}

function opLinks(network, names, most = 12) {
  const links = separated(names.slice(0, most).map((name) => opLink(network, name)), ", ");
  return [links, names.length > most && muted(` and ${grouped(names.length - most)} more`)];
}

// A table of the ops that follows the selection, and sets it.
function opsSection(network, options) {
  const rowClass = (op) => classes(op === network.culprit && "culprit", op === network.selected && "selected");
  const table = new Table({ ...options, items: network.ops, pageSize: 25, rowClass, activate: (op) => network.select(op) });
  network.onSelect((op) => table.reveal(op));
  table.reveal(network.selected);
  return section("ops", "Ops", table.controls, table.element);
}

function headroomTone(op) {
  if (op.headroom === null || op.headroom >= 4) return null;
  return op.headroom < 1 ? "fail" : "caution";
}
