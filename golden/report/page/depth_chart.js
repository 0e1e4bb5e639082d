// Each op's error in running order, on a log scale, against the rounding noise. Zero and infinity have a lane each.
class DepthChart {
  static frame = { left: 46, top: 22, infinite: 31, high: 50, low: 204, zero: 222, bottom: 231, height: 274 };
  // Errors further below the largest than this are fp64's own rounding, and would squeeze the rest.
  static mostDecades = 12;

  constructor(network) {
    this.network = network;
    this.readout = html("p", { class: "readout" });
    this.showAll = control("Show all", () => this.zoom(0, network.ops.length));
    this.plot = html("div", {
      class: "plot",
      pointerdown: (event) => this.press(event),
      pointermove: (event) => this.move(event),
      pointerup: (event) => this.release(event),
      pointerleave: () => this.rest(),
    });
    this.element = section("depth", "Error by depth", [this.showAll, this.legend()], this.plot, this.readout);
    network.onSelect(() => this.draw());
  }

  // Call once the element is in the document, where it has a width.
  start() {
    this.chooseDecades();
    this.zoom(0, this.network.ops.length);
    new ResizeObserver(() => this.plot.clientWidth !== this.width && this.draw()).observe(this.plot);
  }

  legend() {
    const { ops, hasSourceErrors, noiseLimit } = this.network;
    return html(
      "div",
      { class: "row push" },
      legendKey("declared", "declared precision against fp64"),
      hasSourceErrors && legendKey("source", "fp64 against the source"),
      ops.some((op) => op.noise > 0) && [legendKey("noise", "rounding noise"), legendKey("limit", `${noiseLimit} × noise`)],
    );
  }

  chooseDecades() {
    const { ops, budget, noiseLimit } = this.network;
    const values = [budget, ...ops.flatMap((op) => [op.error, op.source_error, op.noise, op.noise * noiseLimit])];
    const decades = values.filter((value) => value > 0 && value < Infinity).map(Math.log10);
    this.highest = Math.ceil(decades.reduce((a, b) => Math.max(a, b), -1));
    const least = Math.floor(decades.reduce((a, b) => Math.min(a, b), this.highest - 4));
    this.lowest = Math.max(least, Math.min(this.highest, 0) - DepthChart.mostDecades);
  }

  // Shows the ops from `first` up to, and without, `end`.
  zoom(first, end) {
    Object.assign(this, { first, end });
    this.showAll.hidden = end - first === this.network.ops.length;
    this.draw();
  }

  x(position) {
    return DepthChart.frame.left + (position + 0.5 - this.first) * this.pitch;
  }

  y(value) {
    const { infinite, high, low, zero } = DepthChart.frame;
    if (value === 0) return zero;
    if (value === Infinity) return infinite;
    return low + (high - low) * clamp((Math.log10(value) - this.lowest) / (this.highest - this.lowest), 0, 1);
  }

  // Where there are more ops than room, neighbours share a column. It shows their largest value, so no spike is lost.
  columns() {
    const size = Math.ceil(2 / this.pitch);
    return range(Math.ceil((this.end - this.first) / size)).map((i) => {
      const start = this.first + i * size;
      const ops = this.network.ops.slice(start, Math.min(start + size, this.end));
      const largest = (key) => ops.reduce((most, op) => (most === null || op[key] > most ? op[key] : most), null);
      const [left, right] = [this.x(start - 0.5), this.x(start + ops.length - 0.5)];
      const values = { error: largest("error"), source: largest("source_error"), noise: largest("noise") };
      return { left, right, middle: (left + right) / 2, ...values };
    });
  }

  draw() {
    const { left, top, bottom, height } = DepthChart.frame;
    this.width = this.plot.clientWidth;
    // A notebook may load the page before it shows it. The observer draws it when it does.
    if (this.width <= left) return;
    this.pitch = (this.width - left) / (this.end - this.first);
    this.cursor = svg("rect", { class: "brush", y: top, height: bottom - top });
    const label = "Each op's error in running order. The table of ops holds the same figures.";
    const layers = [this.axes(), this.modules(), this.series(), this.marks(), this.cursor];
    fill(this.plot, svg("svg", { width: "100%", height, role: "img", "aria-label": label }, layers));
    this.rest();
  }

  axes() {
    const { left, infinite, zero, bottom } = DepthChart.frame;
    const tick = (y, text) => label(left - 8, y + 4, "end", text);
    const lane = (y, text) => [
      svg("rect", { class: "lane", x: left, y: y - 9, width: this.width - left, height: 18, rx: 3 }),
      tick(y, text),
    ];
    const decadeStep = Math.ceil((this.highest - this.lowest) / 7);
    const decades = range(this.highest - this.lowest + 1).map((i) => this.lowest + i);
    const gridLine = (decade) => {
      const y = Math.round(this.y(10 ** decade)) + 0.5;
      return [svg("path", { class: "grid", d: `M${left},${y}H${this.width}` }), tick(y, decade ? `1e${decade}` : "1")];
    };
    const steps = range(8).flatMap((power) => [1, 2, 5].map((digit) => digit * 10 ** power));
    const step = steps.find((size) => size * this.pitch >= 70);
    const positions = range(Math.ceil(this.end / step)).map((i) => i * step);
    const number = (position) => label(this.x(position), bottom + 15, "middle", grouped(position));
    return [
      lane(infinite, "inf"),
      lane(zero, "exact"),
      decades.filter((decade) => decade % decadeStep === 0).map(gridLine),
      label(left - 16, bottom + 15, "end", "op"),
      positions.filter((position) => position >= this.first && this.x(position) < this.width - 16).map(number),
    ];
  }

  // Stretches of ops that share the first `depth` parts of their module's name.
  moduleRuns(depth) {
    const runs = [];
    for (const op of this.network.ops.slice(this.first, this.end)) {
      if (op.module === null) continue;
      const name = op.module.split(".", depth).join(".");
      if (runs.at(-1)?.name !== name) runs.push({ name, first: op.position });
      runs.at(-1).last = op.position;
    }
    return runs;
  }

  // A strip of the source's modules, as fine as there is room to name.
  modules() {
    const y = DepthChart.frame.bottom + 24;
    const widthOf = (run) => (run.last - run.first + 1) * this.pitch - 2;
    const fits = (run) => widthOf(run) > 5.8 * run.name.length + 6;
    const choices = range(5).map((depth) => this.moduleRuns(depth + 1));
    const runs = choices.reduce((best, next) => (next.filter(fits).length > best.filter(fits).length ? next : best));
    return runs.filter((run) => widthOf(run) > 2).map((run) => {
      const x = this.x(run.first - 0.5) + 1;
      return [
        svg("rect", { class: "lane", x, y, width: widthOf(run), height: 18, rx: 3 }),
        fits(run) && label(x + widthOf(run) / 2, y + 13, "middle", run.name),
      ];
    });
  }

  series() {
    const { high, low } = DepthChart.frame;
    const columns = this.columns();
    const band = (name, factor) => {
      const edge = ({ noise }) => (noise > 0 ? Math.max(this.y(noise * factor), high) : low);
      const steps = columns.map((column) => `V${edge(column)}H${column.right}`).join("");
      return svg("path", { class: name, d: `M${columns[0].left},${low}${steps}V${low}Z` });
    };
    const points = (key) =>
      columns.filter((column) => column[key] !== null).map((column) => `${column.middle},${this.y(column[key])}`);
    const dots = (name, key, size) =>
      svg("path", { class: `dots ${name}`, "stroke-width": size, d: points(key).map((at) => `M${at}h0`).join("") });
    return [
      band("limit", this.network.noiseLimit),
      band("noise", 1),
      this.network.isWrongFunction && svg("polyline", { class: "trend", points: points("source").join(" ") }),
      svg("polyline", { class: "line", points: points("error").join(" ") }),
      dots("source", "source", clamp(this.pitch, 3, 7)),
      dots("declared", "error", clamp(this.pitch / 3, 1.6, 4.5)),
    ];
  }

  marks() {
    const { left, top, bottom } = DepthChart.frame;
    const { budget, culprit, selected } = this.network;
    const mark = (op, tone, label) => {
      if (op.position < this.first || op.position >= this.end) return null;
      const x = this.x(op.position);
      const anchor = ["start", "middle", "end"][Math.floor((3 * x) / this.width)];
      const text = label && svg("text", { class: "toned", x, y: top - 10, "text-anchor": anchor }, label);
      return svg("g", { class: tone }, svg("path", { class: "mark", d: `M${x},${top - 5}V${bottom}` }), text);
    };
    return [
      budget > 0 && [
        svg("path", { class: "budget", d: `M${left},${this.y(budget)}H${this.width}` }),
        svg("text", { class: "halo", x: left + 6, y: this.y(budget) - 5 }, `budget for outputs, ${percent(budget)}`),
      ],
      selected !== culprit && mark(selected, null, !culprit && `${selected.type} ${selected.name}`),
      culprit && mark(culprit, "fail", `culprit: ${culprit.type} ${culprit.name}`),
    ];
  }

  positionOf(event) {
    const x = event.clientX - this.plot.getBoundingClientRect().left - DepthChart.frame.left;
    return clamp(this.first + Math.floor(x / this.pitch), this.first, this.end - 1);
  }

  // The positions of the first and last op that a drag covers, or null if the pointer has hardly moved.
  dragged(event) {
    if (!this.pressed || Math.abs(event.clientX - this.pressed.clientX) < 6) return null;
    return [this.positionOf(this.pressed), this.positionOf(event)].sort((a, b) => a - b);
  }

  press(event) {
    this.pressed = event.button === 0 ? event : null;
  }

  move(event) {
    const position = this.positionOf(event);
    const [first, last] = this.dragged(event) ?? [position, position];
    configure(this.cursor, { x: this.x(first - 0.5), width: Math.max((last - first + 1) * this.pitch, 1.5) });
    fill(this.readout, this.network.describe(this.network.ops[position]));
  }

  release(event) {
    const span = this.dragged(event);
    if (span) this.zoom(span[0], span[1] + 1);
    else if (this.pressed) this.network.select(this.network.ops[this.positionOf(event)]);
  }

  rest() {
    this.pressed = null;
    this.cursor.setAttribute("width", 0);
    fill(this.readout, "An error is a share of its result's largest magnitude. Click to select an op; drag to zoom.");
  }
}
