// An app's results side by side: texts with their differences marked, boxes on their picture, or two pictures.

function boxesOn(picture, boxes) {
  const [width, height] = picture
    ? [picture.width * picture.step, picture.height * picture.step]
    : [2, 3].map((corner) => Math.max(1, ...boxes.map((box) => box[corner])));
  const drawn = ([left, top, right, bottom, text]) => [
    svg("rect", { x: left, y: top, width: Math.max(right - left, 0), height: Math.max(bottom - top, 0) }),
    svg("text", { x: left, y: top + width / 30, style: `font-size:${width / 30}px` }, text),
  ];
  return svg("svg", { viewBox: `0 0 ${width} ${height}` }, boxes.map(drawn));
}

function appSide({ text, picture, boxes }, position) {
  const pieces = text?.map(([words, differs]) => (differs && words ? html("mark", {}, words) : words));
  const view = html("div", { class: "view" }, pieces, picture && thumbnail(picture), boxes && boxesOn(picture, boxes));
  return html("div", {}, muted(position === 0 ? "With the models" : "PyTorch"), view);
}

function appSection({ app_results }) {
  const pair = ({ item, sides }) => [html("p", {}, code(item)), html("div", { class: "sides" }, sides.map(appSide))];
  return app_results?.length > 0 && section("results", "Results", muted("the worst first"), app_results.map(pair));
}
