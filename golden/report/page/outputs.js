// Each output: its figures, how large its errors are, and where in the tensor they lie.

const FIGURE = { width: 380, height: 168, top: 16, bottom: 128 };

function figure(caption, ...shapes) {
  const viewBox = `0 0 ${FIGURE.width} ${FIGURE.height}`;
  const picture = svg("svg", { viewBox, role: "img", "aria-label": caption }, shapes);
  return html("figure", {}, html("figcaption", {}, caption), picture);
}

function briefCount(count) {
  const thousands = count < 1000 ? 0 : Math.min(Math.floor(Math.log10(count) / 3), 3);
  return thousands === 0 ? count : Number((count / 1000 ** thousands).toPrecision(2)) + " kMG"[thousands];
}

// The first bin is exact and the last not finite. Between them are decades, the last of which starts at 1.
function histogram(counts, budget) {
  const { width, top, bottom } = FIGURE;
  const last = counts.length - 1;
  const pitch = width / counts.length;
  const edge = (decade) => (last - 1 + decade) * pitch;
  // Heights are logarithmic, or one wrong element in a million would not show.
  const heightOf = (count) => ((bottom - top) * Math.log1p(count)) / Math.log1p(Math.max(...counts));
  const bar = (count, bin) => {
    if (count === 0) return null;
    const kind = classes("heat", bin === 0 && "exact", bin === last && "infinite");
    const y = bottom - heightOf(count);
    const box = { class: kind, x: bin * pitch + 2, y, width: pitch - 4, height: bottom - y, rx: 2 };
    const rect = svg("rect", box, svg("title", {}, counted(count, "element")));
    return [rect, label((bin + 0.5) * pitch, y - 4, "middle", briefCount(count))];
  };
  const budgetX = edge(clamp(Math.log10(budget), 2 - last, 1));
  return figure(
    "Elements by error, as a share of the scale",
    budget > 0 && [
      svg("path", { class: "bracket", d: `M${budgetX},${bottom + 19}v4H${width - 1}v-4` }),
      label((budgetX + width) / 2, bottom + 36, "middle", "over budget"),
    ],
    counts.map(bar),
    svg("path", { class: "grid", d: `M0,${bottom + 0.5}H${width}` }),
    label(pitch / 2, bottom + 15, "middle", "exact"),
    [-8, -6, -4, -2, 0].map((decade) => label(edge(decade), bottom + 15, "middle", decade ? `1e${decade}` : "1")),
    label(width - pitch / 2, bottom + 15, "middle", "inf"),
  );
}

function errorMap({ map, shape, worst }) {
  const { width, bottom } = FIGURE;
  const [left, top, levels] = [44, 4, 9];
  const cells = map.cells.map(magnitude);
  const finite = cells.filter((cell) => cell > 0 && cell < Infinity).sort((a, b) => a - b);
  const largest = finite.at(-1) ?? 0;
  // The shades span nine cells in ten, or a few lucky elements would leave all the others equally dark.
  const decades = clamp(Math.ceil(Math.log10(largest / finite[Math.floor(finite.length / 10)])), 1, 3);
  const [cellWidth, cellHeight] = [(width - left - 2) / map.columns, (bottom - top) / map.rows];
  const corner = (row, column) => [left + column * cellWidth, top + row * cellHeight];

  // One path for each shade, and a last one for what is not finite.
  const shade = (level) => (level === levels ? { class: "heat infinite" } : { class: "heat", opacity: opacity(level) });
  const opacity = (level) => 0.06 + 0.94 * ((level + 1) / levels) ** 2;
  const paths = range(levels + 1).map(() => "");
  cells.forEach((cell, i) => {
    if (cell === 0) return;
    const finiteLevel = clamp(Math.floor(levels * (1 + Math.log10(cell / largest) / decades)), 0, levels - 1);
    const start = corner(Math.floor(i / map.columns), i % map.columns);
    paths[cell === Infinity ? levels : finiteLevel] += `M${start}h${cellWidth}v${cellHeight}h${-cellWidth}z`;
  });

  const tensorWidth = shape.at(-1) ?? 1;
  const tensorHeight = shape.slice(0, -1).reduce((product, size) => product * size, 1);
  const worstRow = worst.index.slice(0, -1).reduce((row, index, axis) => row * shape[axis] + index, 0);
  const [x, y] = corner(
    Math.floor((worstRow * map.rows) / tensorHeight),
    Math.floor(((worst.index.at(-1) ?? 0) * map.columns) / tensorWidth),
  );
  const keyY = bottom + 34;
  const swatch = (at, level) => svg("rect", { ...shade(level), x: at, y: keyY - 9, width: 10, height: 10 });
  const ring = (cx, cy) => svg("circle", { class: "worst", cx, cy, r: 4.5 });
  return figure(
    "Absolute error by place in the tensor",
    svg("rect", { class: "lane", x: left, y: top, width: width - left - 2, height: bottom - top }),
    svg("g", { class: "cells" }, paths.map((d, level) => d !== "" && svg("path", { ...shade(level), d }))),
    ring(x + cellWidth / 2, y + cellHeight / 2),
    tensorHeight > 1 && label(left - 6, top + 9, "end", 0),
    tensorHeight > 1 && label(left - 6, bottom, "end", briefCount(tensorHeight - 1)),
    label(left, bottom + 15, "start", 0),
    label((left + width) / 2, bottom + 15, "middle", shape.length > 1 ? "last axis across, the others down" : "index"),
    tensorWidth > 1 && label(width - 2, bottom + 15, "end", grouped(tensorWidth - 1)),
    largest > 0 && [
      label(left + 46, keyY, "end", `≤ ${rounded(largest / 10 ** decades)}`),
      range(levels).map((level) => swatch(left + 52 + 10 * level, level)),
      label(left + 58 + 10 * levels, keyY, "start", rounded(largest)),
    ],
    paths[levels] !== "" && [swatch(width - 134, levels), label(width - 120, keyY, "start", "inf or NaN")],
    [ring(width - 40, keyY - 4), label(width - 2, keyY, "end", "worst")],
  );
}

function outputFacts(output) {
  const precise = (value) => code(typeof value === "string" ? value : Number(value.toPrecision(8)));
  const measure = (value, word) => value !== null && word(magnitude(value));
  return facts({
    Compared: counted(output.compared, "element"),
    "Left out": output.left_out > 0 && counted(output.left_out, "element"),
    Absolute: measure(output.max_abs_error, (error) => `up to ${rounded(error)}`),
    "Would show": measure(output.smallest_fault, (share) => `a fault of ${percent(share)}`),
    "At fp64": measure(output.noise_ratio, (ratio) => `${rounded(ratio)} × the noise`),
    "Source's error": measure(output.source_error, percent),
    ...(output.max_abs_error !== 0 && {
      "Worst at": code(shapeText(output.worst.index)),
      Got: precise(output.worst.value),
      Expected: precise(output.worst.expected),
    }),
  });
}

function outputOutcome(output) {
  if (output.compared === 0) return output.ok ? "no element compared" : `expected ${shapeText(output.expected_shape)}`;
  if (output.ties > 0) return `${grouped(output.ties)} of ${counted(output.compared, "element")} differ through near ties`;
  if (!output.ok) return `${grouped(output.differing)} of ${counted(output.compared, "element")} differ`;
  return output.error ? `within ${percent(magnitude(output.error))} of the scale` : "equal";
}

function outputDetails(output, budget) {
  if (output.worst === null) return facts({ Got: shapeText(output.shape), Expected: shapeText(output.expected_shape) });
  return [outputFacts(output), output.max_abs_error !== 0 && [histogram(output.histogram, budget), errorMap(output)]];
}

function outputView(output, budget, isOpen) {
  const summary = html(
    "summary",
    {},
    html("b", {}, code(output.name)),
    muted(shapeText(output.shape), output.step > 0 && ` at step ${output.step}`),
    toned(output.ok ? "pass" : "fail", outputOutcome(output)),
  );
  const body = html("div", { class: "output", style: `--tone:var(${output.ok ? "--declared" : "--fail"})` });
  // Drawn when first opened, as a model with a cache can have hundreds of outputs.
  const draw = () => body.hasChildNodes() || fill(body, outputDetails(output, budget));
  if (isOpen) draw();
  return html("details", { open: isOpen, toggle: draw }, summary, body);
}

// Those that fail come first, and the first few of the leading kind are open.
function outputsSection({ outputs, budget }) {
  if (outputs.length === 0) return null;
  const sorted = [...outputs].sort((a, b) => a.ok - b.ok);
  const isOpen = (output, i) => i < 3 && output.ok === sorted[0].ok && Boolean(output.max_abs_error);
  return section("outputs", "Outputs", null, sorted.map((output, i) => outputView(output, budget, isOpen(output, i))));
}
