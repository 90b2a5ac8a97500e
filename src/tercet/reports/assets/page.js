"use strict";

const collator = new Intl.Collator("en", { numeric: true });
const [NUMBER, TEXT, EMPTY] = [0, 1, 2];
const SUPPORT_INDEX = 1; // among the metrics of a rule; support is an integer

// In both directions, numbers sort before text, and empty cells sort last.
function sortRows(table) {
  const header = table.querySelector("th[aria-sort]");
  if (!header) return;
  const sign = header.getAttribute("aria-sort") === "ascending" ? 1 : -1;
  const entries = [...table.tBodies[0].rows].map((row) => {
    const { dataset, textContent: text } = row.cells[header.cellIndex];
    const type = dataset.value ? NUMBER : text ? TEXT : EMPTY;
    return { row, text, number: Number(dataset.value), type };
  });
  const compareValues = (a, b) =>
    a.type === NUMBER ? a.number - b.number : collator.compare(a.text, b.text);
  entries.sort((a, b) => a.type - b.type || sign * compareValues(a, b));
  table.tBodies[0].replaceChildren(...entries.map(({ row }) => row));
}

function makeSortable(table) {
  for (const header of table.tHead.rows[0].cells) {
    header.addEventListener("click", () => {
      const currentOrder = header.getAttribute("aria-sort");
      const isDescending = currentOrder
        ? currentOrder === "ascending"
        : header.classList.contains("number") && header.cellIndex > 0;
      table.querySelector("th[aria-sort]")?.removeAttribute("aria-sort");
      header.setAttribute("aria-sort", isDescending ? "descending" : "ascending");
      sortRows(table);
    });
  }
}

function drawChart(card, { data, layout }) {
  const plot = card.querySelector(".plot");
  plot.style.height = `${layout.height ?? 360}px`;
  const defaultLayout = {
    font: { family: "system-ui, sans-serif", size: plot.clientWidth < 420 ? 10 : 12 },
    margin: { l: 10, r: 10, t: 26, b: 10 },
    legend: { orientation: "h", yref: "container", y: 0, yanchor: "bottom", tracegroupgap: 0 },
    hovermode: "closest",
    // On a touch screen, dragging must scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
  };
  const modeBarButtons = [["toImage", "resetScale2d"]];
  Plotly.react(plot, data, { ...defaultLayout, ...layout }, { responsive: true, displaylogo: false, modeBarButtons });
}

function listRules(card, { totalCount, rules }) {
  const words = card.querySelector("input").value.toLowerCase().split(/\s+/);
  const matches = rules.filter(([rule]) => words.every((word) => rule.toLowerCase().includes(word)));
  const table = card.querySelector("table");
  table.tBodies[0].replaceChildren(...matches.map(createRuleRow));
  sortRows(table);
  const formatCount = (count) => count.toLocaleString("en");
  const suffix = totalCount > rules.length ? `, the best of ${formatCount(totalCount)} in the run` : "";
  card.querySelector("[role=status]").textContent =
    `${formatCount(matches.length)} of ${formatCount(rules.length)} rules${suffix}.`;
}

function createRuleRow([rule, ...metrics]) {
  const row = document.createElement("tr");
  row.insertCell().textContent = rule;
  metrics.forEach((value, index) => {
    const cell = row.insertCell();
    cell.className = "number";
    if (value === null) return;
    cell.dataset.value = value;
    cell.textContent = value.toFixed(index === SUPPORT_INDEX ? 0 : 3);
  });
  return row;
}

// Cards are rendered lazily, near the viewport, so that a large report opens quickly.
const pendingRenderers = new Map();
const observer = new IntersectionObserver(
  (entries) => entries.filter((entry) => entry.isIntersecting).forEach(({ target }) => renderCard(target)),
  { rootMargin: "1200px" },
);

function renderCard(card) {
  const renderView = pendingRenderers.get(card);
  if (!pendingRenderers.delete(card)) return;
  const views = JSON.parse(card.querySelector("script").textContent);
  const updateView = () => renderView(card, views[card.querySelector("select").selectedIndex]);
  card.querySelector("select").addEventListener("change", updateView);
  card.querySelector("input")?.addEventListener("input", updateView);
  updateView();
}

document.querySelectorAll("table").forEach(makeSortable);
for (const card of document.querySelectorAll(".chart, .rules")) {
  pendingRenderers.set(card, card.matches(".chart") ? drawChart : listRules);
  observer.observe(card);
}
addEventListener("beforeprint", () => [...pendingRenderers.keys()].forEach(renderCard));
