"use strict";
const MOST_POINTS = 16384, MOST_ROWS = 40, MOST_COLUMNS = 72, WRAP = 64n, WARP = 32n;

// Strings become text nodes, so nothing that a user wrote is ever read as markup.
function make(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter(child => child || child === 0));
  return node;
}

// Its body is built when it is first opened: a real program has thousands of these.
function folded(title, build, isOpen) {
  const node = make("details", {}, make("summary", {}, title));
  const fill = () => node.children.length > 1 || node.append(make("div", {}, build()));
  node.addEventListener("toggle", fill);
  if ((node.open = isOpen)) fill();
  return node;
}

const row = (...cells) => make("tr", {}, cells.map(cell => (cell?.tagName ? cell : make("td", {}, cell))));
const word = (text, className = "") => make("td", { className: `word ${className}` }, text);
const heading = (...names) => row(...names.map(name => make("th", {}, name)));
const code = text => make("td", {}, make("code", {}, text));

// Exact arithmetic

const floorDivide = (a, b) => a / b - BigInt(a % b !== 0n && a < 0n !== b < 0n);
const compare = (a, b) => (a < b ? -1 : a > b ? 1 : 0);
const OPERATIONS = {
  Product: (...factors) => factors.reduce((a, b) => a * b),
  Quotient: floorDivide,
  Remainder: (a, b) => a - floorDivide(a, b) * b,
  Minimum: (a, b) => (a < b ? a : b),
  Maximum: (a, b) => (a > b ? a : b),
};

function evaluator(atoms, point) {
  const known = [];
  const atom = k => (known[k] ??= typeof atoms[k] === "string" ? point.get(atoms[k])
    : OPERATIONS[atoms[k][0]](...atoms[k].slice(1).map(total)));
  const total = ([constant, ...terms]) => terms.reduce((sum, [k, factor]) => sum + atom(k) * BigInt(factor), BigInt(constant));
  return total;
}

// The first points of the domain. A thread's range is cut last, so that whole warps are shown.
function* points(picture, point, depth, budget) {
  const total = evaluator(picture.atoms, point);
  if (depth === picture.swept.length) {
    if (picture.slacks.every(slack => total(slack) >= 0n)) yield [new Map(point), picture.results.map(total)];
    return;
  }
  const [name, low, high] = picture.swept[depth], first = total(low), count = Number(total(high) - first) + 1;
  const laterHasThread = picture.swept.slice(depth + 1).some(([other]) => other === picture.thread);
  const taken = Math.min(count, name === picture.thread ? Math.min(budget, 1024) : Math.ceil(budget / (laterHasThread ? 256 : 1)));
  for (let k = 0; k < taken; ++k) {
    yield* points(picture, point.set(name, first + BigInt(k)), depth + 1, Math.ceil(budget / taken));
  }
}

// The grid

function touchedRows(picture, fixed) {
  const rows = new Map();
  for (const [point, element] of points(picture, new Map(fixed), 0, MOST_POINTS)) {
    const last = element.at(-1) ?? 0n;
    const lead = element.length > 1 ? element.slice(0, -1) : [floorDivide(last, WRAP) * WRAP];
    const cells = (rows.get(`${lead}`) ?? rows.set(`${lead}`, { lead, cells: new Map() }).get(`${lead}`)).cells;
    const column = element.length > 1 ? last : last - lead[0];
    (cells.get(column) ?? cells.set(column, { element, points: [] }).get(column)).points.push(point);
  }
  const order = (a, b) => a.lead.map((at, axis) => compare(at, b.lead[axis])).find(Boolean) ?? 0;
  return [...rows.values()].sort(order).slice(0, MOST_ROWS);
}

function drawGrid(picture, fixed, caption) {
  const rows = touchedRows(picture, fixed), shape = picture.shape.map(evaluator(picture.atoms, fixed));
  if (!rows.length) return make("p", {}, "No thread touches anything at these values.");
  const columns = rows.flatMap(each => [...each.cells.keys()]).sort(compare);
  const width = Math.min(MOST_COLUMNS, Number(columns.at(-1) - columns[0]) + 1), byThread = new Map();
  const grid = make("div", { className: "grid" });
  grid.style.gridTemplateColumns = `max-content repeat(${width}, 12px)`;
  for (const { lead, cells } of rows) {
    grid.append(make("span", {}, lead.join(", ")));
    for (let k = 0; k < width; ++k) {
      const touch = cells.get(columns[0] + BigInt(k)), node = make("div", { className: "cell" });
      grid.append(node);
      if (!touch) continue;
      const thread = touch.points[0].get(picture.thread), isOutside = touch.element.some((at, axis) => at < 0n || at >= shape[axis]);
      (byThread.get(thread) ?? byThread.set(thread, []).get(thread)).push(node);
      node.style.backgroundColor = `hsl(${(Number(floorDivide(thread, WARP) % 360n) * 137 + 210) % 360} 65% ${thread % 2n ? 52 : 64}%)`;
      node.classList.add("touched");
      node.classList.toggle("contended", touch.points.length > 1);
      node.classList.toggle("outside", isOutside);
      node.addEventListener("mouseenter", () => {
        grid.querySelectorAll(".lit").forEach(each => each.classList.remove("lit"));
        byThread.get(thread).forEach(each => each.classList.add("lit"));
        const who = touch.points.slice(0, 3).map(point => [...point].map(pair => pair.join(" = ")).join(", ")
          + ` (warp ${floorDivide(point.get(picture.thread), WARP)})`);
        const more = touch.points.length > 3 ? `; and ${touch.points.length - 3} more` : "";
        caption.value = `element [${touch.element.join(", ")}]${isOutside ? ", outside the shape" : ""}: ${who.join("; ")}${more}`;
      });
    }
  }
  return grid;
}

function pictureOf(picture) {
  const caption = make("output"), holder = make("div");
  const inputs = picture.fixed.map(([name, value]) => make("input", { type: "number", name, value, oninput: redraw }));
  function redraw() {
    caption.value = "A colour is a warp, a stripe several touches, and a thick edge is outside. Point at an element to see its thread.";
    try {
      holder.replaceChildren(drawGrid(picture, new Map(inputs.map(each => [each.name, BigInt(each.value)])), caption));
    } catch (error) {
      holder.replaceChildren(make("p", {}, `The map has no value here: ${error.message}`));
    }
  }
  redraw();
  return [make("p", {}, inputs.map(input => make("label", {}, `${input.name} `, input))), holder, caption];
}

// The sections

function claimsTable(claims) {
  const details = claim => make("td", {}, claim.subject, claim.details && make("pre", {}, claim.details));
  const rows = claims.map(claim => row(word(claim.verdict, claim.verdict), word(claim.kind), details(claim), word(claim.tier)));
  return claims.length > 0 && make("table", { className: "claims" }, heading("Verdict", "Claim", "About", "Tier"), rows);
}

function accessesOf(accesses) {
  const body = access => [
    make("table", {},
      row(word("Before simplifying"), code(access.before)), row(word("After"), code(access.after)),
      access.rules && row(word("Rules"), access.rules.join(", ") || "none"),
      access.costs.map(cost => row(word("Cost"), cost))),
    ...(access.picture ? pictureOf(access.picture) : []),
  ];
  return accesses.map((access, number) => folded(access.title, () => body(access), number === 0));
}

function fusionsTable({ fusions, opaque, kernels }) {
  const members = each => make("td", {}, make("b", {}, each.roots.join(", ")), make("br"), each.instructions.join(", "));
  const names = each => each.kernels.map(number => kernels[number].name).join(", ");
  return make("table", { className: "fusions" },
    heading("Writes, and computes", "Why it is cut here", "Schedule", "Kernels"),
    fusions.map(each => row(members(each), each.cut, `${each.schedule}: ${each.reason}`, names(each))),
    opaque.map(each => row(each.instruction, `${each.opcode} is opaque`, each.reason, "none")));
}

function kernelOf(kernel, number) {
  const body = () => [make("p", {}, kernel.about), claimsTable(kernel.claims), make("h3", {}, "Accesses"), ...accessesOf(kernel.accesses)];
  return folded(make("b", {}, kernel.name), body, number < 2 || kernel.claims.some(claim => claim.verdict !== "proved"));
}

const data = JSON.parse(document.getElementById("data").textContent);
const section = (title, ...body) => make("section", {}, make("h2", {}, title), ...body);
const LANGUAGES = { cuda: "CUDA C", triton: "Triton" };
document.title = `${data.title} - inbounds`;
document.querySelector("main").append(make("div", {},
  make("h1", {}, data.title),
  make("p", {}, make("span", { className: data.verdict }, data.verdict), `: ${data.summary}`),
  data.notes.map(note => make("p", {}, note)),
  claimsTable(data.claims),
  data.fusions && section("Fusions", fusionsTable(data)),
  data.kernels && section("Kernels", data.kernels.map(kernelOf)),
  data.accesses && section("Map", accessesOf(data.accesses)),
  Object.entries(data.sources).map(([language, text]) => section(LANGUAGES[language],
    folded(`${text.split("\n").length} lines`, () => make("pre", { className: "source" }, text), text.length < 40000)))));
