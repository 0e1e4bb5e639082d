// The ops of a report as a graph, and which of them is selected. The chart, the graph and the table all follow it.
class Network {
  constructor(report) {
    this.ops = report.ops.map((op, position) => ({
      ...op,
      position,
      error: magnitude(op.error),
      noise: magnitude(op.noise),
      source_error: magnitude(op.source_error),
      users: [],
    }));
    for (const op of this.ops) {
      op.arguments = [...new Set(op.arguments)].map((position) => this.ops[position]).filter(Boolean);
      for (const argument of op.arguments) argument.users.push(op);
    }
    this.byName = new Map(this.ops.map((op) => [op.name, op]));
    this.culprit = this.byName.get(report.culprit);
    this.sourceOp = report.source_op;
    this.kin = new Set(report.mil_ops.map((name) => this.byName.get(name))); // The ops that stand for `sourceOp`.
    this.hasSourceErrors = this.ops.some((op) => op.source_error !== null);
    this.budget = report.budget; // Null where a tolerance decided instead.
    this.noiseLimit = report.noise_limit;
    // A wrong function shows against the source, and every other failure against the run at fp64.
    this.isWrongFunction = ["logic", "shape", "compression"].includes(report.kind) && this.hasSourceErrors;
    this.selected = this.culprit ?? this.ops.reduce((worst, op) => (op.error > worst.error ? op : worst), this.ops[0]);
    this.listeners = [];
  }

  select(op) {
    this.selected = op;
    for (const listener of this.listeners) listener(op);
  }

  onSelect(listener) {
    this.listeners.push(listener);
  }

  isOverBudget(op) {
    return op.error > (this.budget ?? Number.MAX_VALUE);
  }

  leavesSource(op) {
    return op.source_error === Infinity || (op.noise !== null && op.source_error > this.noiseLimit * op.noise);
  }
}

const typeText = (op) => op.dtype + (op.shape ? shapeText(op.shape).replaceAll(" ", "") : "");

function headroomTone(op) {
  if (op.headroom === null || op.headroom >= 4) return null;
  return op.headroom < 1 ? "fail" : "caution";
}

function describeOp(op) {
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
