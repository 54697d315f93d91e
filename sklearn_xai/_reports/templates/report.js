// The page is complete without this script, which only chooses, sorts and looks up what is there.
// It holds none of the user's text, and writes only to textContent.
"use strict";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// Controls of one kind stand in several places, and always agree.
function connect(selector, show) {
  const controls = all(selector);
  const choose = (value) => {
    for (const control of controls) control.value = value;
    show(value);
  };
  for (const control of controls) {
    for (const event of ["input", "change"]) {
      control.addEventListener(event, () => choose(control.value));
    }
  }
  if (controls.length) choose(controls[0].value);
}

connect("select.class", (chosen) => {
  for (const panel of all("[data-class]")) panel.open = panel.dataset.class === chosen;
});

connect("select.feature", (chosen) => {
  const isSingle = chosen !== "leading" && chosen !== "all";
  for (const more of all("details.more")) more.open = chosen !== "leading";
  for (const chart of all("[data-feature]")) {
    chart.hidden = isSingle && chart.dataset.feature !== chosen;
  }
  document.getElementById("effects").classList.toggle("single", isSingle);
});

connect("input.threshold", (step) => {
  const count = (number) => number.toLocaleString("en-US");
  const percent = (part, whole) => (whole ? (100 * part / whole).toFixed(1) + "%" : "–");
  for (const output of all("output.threshold")) output.textContent = (step / 100).toFixed(2);
  for (const matrix of all(".matrix")) {
    const hits = matrix.dataset.hits.split(",").map(Number);
    const alarms = matrix.dataset.alarms.split(",").map(Number);
    const [hit, alarm] = [hits[step], alarms[step]];
    const texts = [hit, hits[0] - hit, alarm, alarms[0] - alarm].map(count);
    texts.push(percent(hit, hit + alarm), percent(hit, hits[0]));
    all("output", matrix).forEach((output, place) => (output.textContent = texts[place]));
  }
});

// Numbers sort from the largest and names from A, then the other way. Missing numbers come last.
function sortBy(head) {
  const column = head.cellIndex;
  const body = head.closest("table").tBodies[0];
  const before = head.getAttribute("aria-sort");
  const isAscending = before ? before === "descending" : column === 0;
  for (const other of head.parentElement.cells) other.removeAttribute("aria-sort");
  head.setAttribute("aria-sort", isAscending ? "ascending" : "descending");
  const compare = (first, second) => {
    const [a, b] = [first.cells[column], second.cells[column]];
    const order = column
      ? a.dataset.v - b.dataset.v
      : a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
    if (Number.isNaN(order)) return isNaN(a.dataset.v) - isNaN(b.dataset.v);
    return isAscending ? order : -order;
  };
  body.append(...[...body.rows].sort(compare));
}

for (const head of all(".sortable thead th")) {
  const button = document.createElement("button");
  button.append(...head.childNodes);
  head.append(button);
  head.addEventListener("click", () => sortBy(head));
}

for (const control of all(".control")) control.hidden = false;
document.body.classList.add("scripted");
