// What many samples show: the spread of each metric, the worst samples, and what each compressed weight costs.

const METRIC_HELP = {
  psnr: "PSNR, dB",
  cosine: "Cosine similarity",
  top1: "Share of rows with the source's top element",
  kl: "KL divergence, nats",
  perplexity: "Perplexity",
};

const signed = (value) => (typeof value === "string" ? Number(value.replace("inf", "Infinity")) : value);

function metricText(value) {
  const number = signed(value);
  if (!Number.isFinite(number)) return String(value).replace("inf", "∞");
  return number !== 0 && Math.abs(number) < 1e-3 ? rounded(number) : String(Number(number.toPrecision(number > 0.999 && number < 1 ? 7 : 4)));
}

// Samples by their own value, under a bar for the interval of the whole and a line for the requirement.
function spreadFigure(metric, value, spread, requirement) {
  const { width, bottom } = FIGURE;
  const [top, bins] = [30, 24];
  const values = spread.by_sample.map(signed).filter(Number.isFinite);
  const marks = [value, requirement?.limit, ...(spread.interval ?? [])].map(signed).filter(Number.isFinite);
  const low = [...values, ...marks].reduce((a, b) => Math.min(a, b), Infinity);
  const high = [...values, ...marks].reduce((a, b) => Math.max(a, b), -Infinity);
  const x = (at) => 6 + (width - 12) * (high > low ? (clamp(signed(at), low, high) - low) / (high - low) : 0.5);
  const counts = range(bins).map(() => 0);
  for (const each of values) ++counts[Math.min(Math.floor((x(each) * bins) / width), bins - 1)];
  const bar = (count, bin) => {
    const height = ((bottom - top) * count) / Math.max(...counts);
    const box = { class: "heat", x: (bin * width) / bins + 1, y: bottom - height, width: width / bins - 2, height, rx: 2 };
    return count > 0 && svg("rect", box, svg("title", {}, counted(count, "sample")));
  };
  const interval = spread.interval && ` (95%: ${spread.interval.map(metricText).join(" to ")})`;
  const row = !["psnr", "cosine", "kl"].includes(metric) || [null, undefined, spread.worst].includes(spread.worst_row) ? "" : `; worst row ${metricText(spread.worst_row)}`;
  const caption = `${METRIC_HELP[metric] ?? metric}: ${metricText(value)}${interval ?? ""}${row}`;
  if (values.length === 0) return html("figure", {}, html("figcaption", {}, caption));
  const limitX = requirement && x(requirement.limit);
  return figure(
    caption,
    counts.map(bar),
    svg("path", { class: "grid", d: `M0,${bottom + 0.5}H${width}` }),
    spread.interval && svg("path", { class: "line", d: `M${x(spread.interval[0])},20H${x(spread.interval[1])}` }),
    svg("circle", { class: "worst", cx: x(value), cy: 20, r: 3.5 }),
    requirement && [
      svg("path", { class: classes("mark", requirement.met ? "pass" : "fail"), d: `M${limitX},12V${bottom}` }),
      label(limitX, 9, limitX > width / 2 ? "end" : "start", `required: ${metricText(requirement.limit)}`),
    ],
    label(0, bottom + 15, "start", metricText(low)),
    label(width, bottom + 15, "end", metricText(high)),
    label(width / 2, bottom + 33, "middle", `worst sample ${metricText(spread.worst)}; worst tenth ${metricText(spread.worst_tenth)}`),
  );
}

function positionFigure(caption, values) {
  const { width, top, bottom } = FIGURE;
  const highest = values.reduce((a, b) => Math.max(a, Number.isFinite(b) ? b : 0), 0) || 1;
  const point = (value, i) => `M${44 + ((width - 48) * i) / Math.max(values.length - 1, 1)},${bottom - ((bottom - top) * value) / highest}h0`;
  const d = values.map((value, i) => (Number.isFinite(value) ? point(value, i) : "")).join("");
  return figure(
    caption,
    svg("path", { class: "grid", d: `M44,${bottom + 0.5}H${width}M44,${top}H${width}` }),
    svg("path", { class: "dots declared", "stroke-width": 3, d }),
    [label(40, top + 4, "end", rounded(highest)), label(40, bottom, "end", 0)],
    [label(44, bottom + 15, "start", 0), label(width, bottom + 15, "end", grouped(values.length - 1))],
  );
}

function metricsView(name, metrics, requirements, isOpen) {
  const requirement = (metric) => requirements.find((each) => each.output === name && each.metric === metric);
  const isShown = (metric) =>
    metric !== "source_perplexity" && (metrics.rows !== "values" || !["kl", "top1"].includes(metric) || requirement(metric));
  const shown = Object.keys(metrics.spread).filter(isShown);
  const change = ({ sample, source, model }) => html("li", {}, code(sample), `: ${source} → ${model}`);
  const body = html("div", { class: "output", style: "--tone:var(--noise)" });
  const draw = () =>
    body.hasChildNodes() ||
    fill(
      body,
      shown.map((metric) => spreadFigure(metric, metrics[metric], metrics.spread[metric], requirement(metric))),
      metrics.by_position && [
        positionFigure("KL divergence by position", metrics.by_position.kl),
        positionFigure("Top-1 agreement by position", metrics.by_position.top1),
      ],
      metrics.changed.length > 0 &&
        html("figure", {}, html("figcaption", {}, "Labels that change"), html("ul", { class: "changes" }, metrics.changed.map(change))),
    );
  if (isOpen) draw();
  const value = (metric) => toned(requirement(metric) && (requirement(metric).met ? "pass" : "fail"), `${metric} ${metricText(metrics[metric])}`);
  return html("details", { open: isOpen, toggle: draw }, html("summary", {}, html("b", {}, code(name)), shown.map(value)), body);
}

function metricsSection({ metrics, requirements, samples, partial, data }) {
  const names = Object.keys(metrics);
  if (names.length === 0 || !data) return null;
  const caption = muted(`over ${partial ? "the first " : ""}${counted(samples, "sample")}, of which ${grouped(data.thorough)} were judged in full`);
  return section("metrics", "Metrics", caption, names.map((name, i) => metricsView(name, metrics[name], requirements, i === 0)));
}

function thumbnail({ width, height, levels }) {
  const canvas = html("canvas", { width, height });
  const image = new ImageData(width, height);
  const channels = levels.length / (width * height);
  image.data.forEach((_, i) => (image.data[i] = i % 4 === 3 ? 255 : levels[(i >> 2) * channels + ((i % 4) % channels)]));
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function worstSection({ data }) {
  if (!data || data.worst.length + data.problems.length < 2) return null;
  const card = ({ sample, error, picture }) =>
    html("div", { class: "sample", title: printable(sample) }, picture && thumbnail(picture), code(sample), muted(percent(magnitude(error))));
  const problem = ({ sample, message }) => html("li", {}, code(sample), `: ${message}`);
  return section(
    "worst",
    "Worst samples",
    muted("by their largest error, as a share of the scale"),
    html("div", { class: "samples" }, data.worst.map(card)),
    data.unreadable > 0 && [html("p", {}, `${counted(data.unreadable, "sample")} left out:`), html("ul", { class: "changes" }, data.problems.map(problem))],
  );
}

// Each model that `compress` tried. A loss that spans decades gets a logarithmic axis.
function sizesSection({ sizes, requirements }) {
  const points = sizes.map((point) => ({ ...point, value: signed(point.value) })).filter(({ value }) => Number.isFinite(value));
  if (points.length === 0) return null;
  const [width, height, left, top, bottom] = [1080, 250, 70, 22, 216];
  const { metric } = points[0];
  const limit = signed(requirements.find((each) => each.metric === metric)?.limit);
  const values = [...points.map(({ value }) => value), limit].filter(Number.isFinite);
  const warp = metric === "kl" && Math.min(...values) > 0 ? Math.log : (value) => value;
  const axis = (all, from, to) => {
    const [low, high] = [Math.min(...all), Math.max(...all)];
    return (at) => from + (to - from) * (high > low ? (at - low) / (high - low) : 0.5);
  };
  const x = axis(points.map(({ bytes }) => bytes), left + 60, width - 70);
  const y = (value) => axis(values.map(warp), bottom - 10, top)(warp(value));
  const megabytes = (bytes) => `${rounded(bytes / 1e6)} MB`;
  const dot = ({ name, bytes, value, uniform, chosen }) => [
    svg(
      "path",
      { class: classes("dots", uniform ? "source" : "declared"), "stroke-width": 8, d: `M${x(bytes)},${y(value)}h0` },
      svg("title", {}, `${name}: ${megabytes(bytes)}, ${metric} ${metricText(value)}`),
    ),
    chosen && svg("circle", { class: "worst", cx: x(bytes), cy: y(value), r: 8 }),
    (uniform || chosen) && label(x(bytes), y(value) + (chosen ? 22 : -9), "middle", chosen ? `chosen, ${megabytes(bytes)}` : name),
  ];
  const ends = (all) => [Math.min(...all), Math.max(...all)];
  const chart = svg(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Size against quality" },
    ends(values).map((value) => [svg("path", { class: "grid", d: `M${left},${y(value)}H${width}` }), label(left - 6, y(value) + 4, "end", metricText(value))]),
    Number.isFinite(limit) && [svg("path", { class: "budget", d: `M${left},${y(limit)}H${width}` }), label(width, y(limit) - 4, "end", "required")],
    ends(points.map(({ bytes }) => bytes)).map((bytes) => label(x(bytes), height - 4, "middle", megabytes(bytes))),
    points.map(dot),
  );
  return section("sizes", "Size against quality", muted(`${metric} on the search's samples; one setting for all weights in orange, mixtures in blue`), chart);
}

function costsSection({ costs }, network) {
  if (costs.length === 0) return null;
  const size = (cost) => magnitude(cost.kl ?? cost.error ** 2);
  const total = costs.reduce((sum, cost) => sum + size(cost), 0) || 1;
  const meter = (cost) => [
    percent(size(cost) / total),
    html("span", { class: "meter" }, html("i", { style: `width:${(100 * size(cost)) / size(costs[0])}%` })),
  ];
  const column = (title, key, text) =>
    costs.some((cost) => cost[key]) && { title, width: 90, numeric: true, value: (cost) => cost[key], cell: (cost) => (cost[key] ? text(magnitude(cost[key])) : muted("–")) };
  const table = new Table({
    items: costs,
    columns: [
      { title: "Module", width: 280, value: (cost) => cost.module },
      { title: "Op", width: 200, value: (cost) => cost.op, cell: (cost) => code(cost.op) },
      { title: "Share of the loss", width: 140, numeric: true, value: size, cell: meter },
      column("KL", "kl", rounded),
      column("RMS error", "error", percent),
      column("Clipped", "clipped", percent),
      column("Bytes", "bytes", briefCount),
    ].filter(Boolean),
    pageSize: 12,
    placeholder: "Filter by module or op",
    activate: (cost) => network.byName.has(cost.op) && network.select(network.byName.get(cost.op)),
  });
  return section("costs", "What each weight costs", table.controls, table.element);
}
