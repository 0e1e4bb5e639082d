// The selected op between those that feed it and those that it feeds. Data flows from left to right.

const GRAPH = { nodeWidth: 184, nodeHeight: 66, columnGap: 38, rowGap: 12, columns: 5, rows: 4 };

// Columns of ops ever further from `op`. One that is reached by paths of several lengths stands at the longest, so that
// every edge points the same way.
function spread(op, neighbours, most) {
  const distances = new Map();
  let front = [op];
  for (let distance = 0; distance < most; ++distance) {
    front = [...new Set(front.flatMap(neighbours))];
    for (const reached of front) distances.set(reached, distance);
  }
  const columns = range(most).map(() => []);
  for (const [reached, distance] of distances) columns[distance].push(reached);
  const nearest = (a, b) => Math.abs(a.position - op.position) - Math.abs(b.position - op.position);
  return columns.filter((column) => column.length > 0).map((column) => column.sort(nearest));
}

// Near an end of the network, the other side gets the spare columns.
function neighbourhood(op) {
  const before = (most) => spread(op, (other) => other.arguments, most);
  const after = (most) => spread(op, (other) => other.users, most);
  const spare = GRAPH.columns - 1;
  const upstream = before(spare - after(spare / 2).length);
  return [...upstream.reverse(), [op], ...after(spare - upstream.length)];
}

function graphNode(network, op, { x, y }) {
  const node = network.node(op);
  const attributes = {
    class: classes("node", engineAnswer(op), node.class),
    style: `left:${x}px;top:${y}px;width:${GRAPH.nodeWidth}px;height:${GRAPH.nodeHeight}px`,
    title: printable(op.name),
    "aria-current": op === network.selected,
    click: () => network.select(op),
  };
  return html(
    "button",
    attributes,
    html("div", {}, html("b", {}, op.type), node.corner),
    code(op.name),
    node.footer || muted(typeText(op)),
  );
}

// An edge that skips a column runs along `detour`, above the nodes.
function graphEdge(from, to, detour) {
  const { nodeWidth, nodeHeight, columnGap } = GRAPH;
  const bend = (x, y0, y1) => `C${x + columnGap / 2},${y0} ${x + columnGap / 2},${y1} ${x + columnGap - 6},${y1}`;
  const [x, y0, y1] = [from.x + nodeWidth, from.y + nodeHeight / 2, to.y + nodeHeight / 2];
  const last = to.x - columnGap;
  const route = x === last ? bend(x, y0, y1) : `${bend(x, y0, detour)}H${last}${bend(last, detour, y1)}`;
  return svg("path", { d: `M${x},${y0}${route}H${to.x - 1}m-5,-4l5,4l-5,4` });
}

function drawGraph(network) {
  const { nodeWidth, nodeHeight, columnGap, rowGap, rows } = GRAPH;
  const columns = neighbourhood(network.selected);
  const tallest = Math.max(...columns.map((column) => column.length));
  const [top, rowPitch, columnPitch] = [10, nodeHeight + rowGap, nodeWidth + columnGap];
  const bottom = top + Math.min(tallest, rows) * rowPitch;
  const [width, height] = [columns.length * columnPitch - columnGap + 4, bottom + (tallest > rows ? 14 : -8)];

  const places = new Map();
  const notes = columns.map((column, i) => {
    const shown = column.slice(0, rows).sort((a, b) => a.position - b.position);
    const [x, y] = [2 + i * columnPitch, (top + bottom - shown.length * rowPitch) / 2];
    shown.forEach((op, row) => places.set(op, { x, y: y + row * rowPitch }));
    const style = `left:${x}px;top:${bottom - 6}px;width:${nodeWidth}px`;
    return column.length > rows && html("span", { class: "muted", style }, `and ${grouped(column.length - rows)} more`);
  });
  const edges = [...places].map(([op, to]) =>
    op.arguments.map((argument) => places.get(argument)).map((from) => from?.x < to.x && graphEdge(from, to, 2)),
  );
  const nodes = [...places].map(([op, place]) => graphNode(network, op, place));
  const style = `width:${width}px;height:${height}px`;
  return html("div", { class: "graph", style }, svg("svg", { width, height }, edges), nodes, notes);
}

// `start` is for when the element is in the document, where it can scroll.
function graphView(network) {
  const back = control("Back to the culprit", () => network.select(network.culprit));
  const view = html("div", { class: "scroller" });
  const readout = html("p", { class: "readout" });
  const draw = () => {
    const hadFocus = view.contains(document.activeElement);
    back.hidden = !network.culprit || network.selected === network.culprit;
    fill(view, drawGraph(network));
    fill(readout, network.describe(network.selected));
    const current = view.querySelector("[aria-current]");
    view.scrollLeft = current.offsetLeft - (view.clientWidth - GRAPH.nodeWidth) / 2;
    if (hadFocus) current.focus({ preventScroll: true });
  };
  network.onSelect(draw);
  const keys = [muted("Neural Engine:"), ENGINE_ANSWERS.map((answer) => legendKey(answer, answer))];
  const beside = [muted(network.caption), html("span", { class: "row push" }, keys, back)];
  return { element: section("graph", "In the graph", beside, view, readout), start: draw };
}
