// Builds elements and words numbers. Names come from strangers' models, so a string only ever becomes a text node.

// Control characters are spelled out as the terminal report does, since what is shown may be pasted into a shell.
function printable(text) {
  const spell = (letter) => "\\x" + letter.charCodeAt(0).toString(16).padStart(2, "0");
  return String(text).replace(/[\x00-\x09\x0b-\x1f\x7f-\x9f]/g, spell);
}

const isPresent = (value) => value !== null && value !== undefined && value !== false;

// Replaces the children, leaving out those that are null or false.
function fill(element, ...children) {
  const present = children.flat(Infinity).filter(isPresent);
  element.replaceChildren(...present.map((child) => (child instanceof Node ? child : printable(child))));
  return element;
}

// An attribute whose value is a function listens for the event of that name.
function configure(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (isPresent(value)) element.setAttribute(name, value);
  }
  return element;
}

function html(tag, attributes = {}, ...children) {
  return fill(configure(document.createElement(tag), attributes), children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(configure(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes), children);
}

const classes = (...names) => names.filter(Boolean).join(" ");
const code = (text) => html("code", {}, text);
const muted = (...text) => html("span", { class: "muted" }, text);
const toned = (tone, ...text) => html("span", { class: tone && `toned ${tone}` }, text);
const control = (label, click) => html("button", { class: "control", click }, label);
const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);
const separated = (items, separator) => items.filter(isPresent).map((item, i) => [i > 0 && separator, item]);

function section(id, title, besideTitle, ...body) {
  return html("section", { id }, html("div", { class: "row" }, html("h2", {}, title), besideTitle), body);
}

// A list of labelled values, without those that are absent; null if all are.
function facts(values) {
  const present = Object.entries(values).filter(([, value]) => isPresent(value));
  if (present.length === 0) return null;
  return html("dl", {}, present.map(([label, value]) => [html("dt", {}, label), html("dd", {}, value)]));
}

function pageHeader({ verdict, tone = verdict, kind, subject, headline }, ...below) {
  const badge = html("b", { class: `badge ${tone}` }, html("span", {}, verdict), kind && ` · ${kind}`);
  const product = html("b", { class: "muted push" }, "milrun");
  const top = html("div", { class: "row" }, badge, html("p", {}, subject), product);
  return html("header", {}, top, html("h1", {}, headline), below);
}

// The JSON spells what is not finite as a string. A NaN counts as infinitely wrong.
const magnitude = (value) => (typeof value === "string" ? Infinity : value);

// Three significant digits, or two with an exponent.
function rounded(value) {
  if (value === null) return "–";
  if (!Number.isFinite(value)) return "∞";
  const size = Math.abs(value);
  if (size >= 1000 && size < 1e6) return grouped(Math.round(value));
  if (size === 0 || (size >= 0.01 && size < 1000)) return String(Number(value.toPrecision(3)));
  return value.toExponential(1).replace("+", "");
}

// A sentence may start with a path or with milrun's name, whose case must stay.
const capitalized = (text) => text.replace(/^(?!milrun)[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase());

const grouped = (count) => String(count).replace(/\B(?=(\d{3})+$)/g, ",");
const percent = (share) => (share >= 1e-4 && share < 100 ? `${rounded(100 * share)}%` : rounded(share));
const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
const shapeText = (shape) => `[${shape.map((size) => (size < 0 ? "?" : size)).join(", ")}]`;
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const range = (count) => Array.from({ length: count }, (_, i) => i);

const pageData = () => JSON.parse(document.getElementById("data").textContent);
