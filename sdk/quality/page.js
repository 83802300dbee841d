"use strict";

const { figures, grids } = JSON.parse(document.getElementById("data").textContent);
const choice = document.querySelector("select");
const canvases = [...document.querySelectorAll("canvas")];
const RAMP = [[255, 246, 205], [253, 184, 99], [224, 84, 58], [104, 16, 66]]; // from best to worst
const NOT_ASSESSED = "#d9dde2";

function sortBy(heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const body = document.querySelector("tbody");
  const rows = [...body.rows].sort((first, second) => {
    const [a, b] = [first, second].map((row) => row.cells[heading.cellIndex]);
    const [x, y] = [a.dataset.value, b.dataset.value];
    if (x === undefined) return sign * a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
    return x === "" || y === "" ? (x === "") - (y === "") : sign * (x - y); // the unassessed go last either way
  });
  body.append(...rows);
}

function colour(share) {
  const position = Math.min(Math.max(share, 0), 1) * (RAMP.length - 1);
  const step = Math.min(Math.floor(position), RAMP.length - 2);
  return `rgb(${RAMP[step].map((value, i) => Math.round(value + (position - step) * (RAMP[step + 1][i] - value)))})`;
}

// From best to worst. It starts at zero where it can, so that an even tile looks even.
function scaleOf(values, name) {
  const sorted = Float64Array.from(values.filter((value) => value !== null)).sort();
  if (!sorted.length) return null;
  const ends = [name === "ugd" ? sorted[0] : 0, sorted[Math.ceil(0.995 * (sorted.length - 1))] || sorted.at(-1)];
  return figures[name].sign > 0 ? ends : ends.reverse();
}

function shown(value) {
  const { factor, decimals } = figures[choice.value];
  return value === null ? "not assessed" : (value * factor).toFixed(decimals);
}

function cellText(grid, cell) {
  const place = [Math.floor(grid.places[cell] / grid.rows), grid.places[cell] % grid.rows];
  const decimals = Math.max(0, Math.ceil(1 - Math.log10(grid.step[0])));
  const centre = place.map((index, axis) => (grid.corner[axis] + (index + 0.5) * grid.step[axis]).toFixed(decimals));
  return `${shown(grid[choice.value][cell])} at ${centre.join(", ")}`;
}

function showWorst(canvas) {
  const grid = grids[canvas.dataset.tile];
  const values = grid[choice.value];
  let worst = -1;
  values.forEach((value, cell) => {
    if (value !== null && (worst < 0 || figures[choice.value].sign * (value - values[worst]) > 0)) worst = cell;
  });
  canvas.nextElementSibling.textContent = worst < 0 ? "No cell was assessed." : `Worst cell: ${cellText(grid, worst)}`;
}

function showPointed(canvas, event) {
  const grid = grids[canvas.dataset.tile];
  const size = Math.min(canvas.clientWidth / grid.columns, canvas.clientHeight / grid.rows);
  const column = Math.floor((event.offsetX - canvas.clientWidth / 2) / size + grid.columns / 2);
  const row = Math.floor((canvas.clientHeight / 2 - event.offsetY) / size + grid.rows / 2);
  const cell = row >= 0 && row < grid.rows ? grid.places.indexOf(column * grid.rows + row) : -1;
  if (cell < 0) showWorst(canvas);
  else canvas.nextElementSibling.textContent = `This cell: ${cellText(grid, cell)}`;
}

function paint() {
  const name = choice.value;
  // One scale for ugd would invite comparing tiles by it.
  const shared = name === "ugd" ? null : scaleOf(grids.flatMap((grid) => (grid ? grid[name] : [])), name);
  const labels = shared ? shared.map(shown) : name === "ugd" ? ["each tile's highest", "its lowest"] : ["", ""];
  [document.getElementById("best").textContent, document.getElementById("worst").textContent] = labels;
  for (const canvas of canvases) {
    const grid = grids[canvas.dataset.tile];
    const [best, worst] = shared || scaleOf(grid[name], name) || [0, 1];
    [canvas.width, canvas.height] = [grid.columns, grid.rows];
    const pen = canvas.getContext("2d");
    grid[name].forEach((value, cell) => {
      pen.fillStyle = value === null ? NOT_ASSESSED : colour((value - best) / (worst - best || 1));
      pen.fillRect(Math.floor(grid.places[cell] / grid.rows), grid.rows - 1 - (grid.places[cell] % grid.rows), 1, 1);
    });
    showWorst(canvas);
  }
}

for (const button of document.querySelectorAll("th button")) button.onclick = () => sortBy(button.parentElement);
for (const canvas of canvases) {
  canvas.onpointermove = (event) => showPointed(canvas, event);
  canvas.onpointerleave = () => showWorst(canvas);
}
document.getElementById("ramp").style.background = `linear-gradient(to right, ${RAMP.map((each) => `rgb(${each})`)})`;
choice.onchange = paint;
paint();
