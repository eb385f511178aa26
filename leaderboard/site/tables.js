// Sorting and filtering. Without scripts the tables still read, in ranked order.
function compare(a, b, sign) {
  // Empty cells go last in both directions.
  if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
  return sign * (isNaN(a - b) ? a.localeCompare(b) : a - b);
}

function sortBy(header) {
  const table = header.closest("table");
  const opposite = { ascending: "descending", descending: "ascending" };
  const order = opposite[header.getAttribute("aria-sort")] ?? header.dataset.first ?? "descending";
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", order);
  const value = (row) => row.cells[header.cellIndex].dataset.value;
  for (const track of table.tBodies) {
    const rows = [...track.rows].slice(1);
    track.append(...rows.sort((a, b) => compare(value(a), value(b), order === "ascending" ? 1 : -1)));
  }
}

for (const header of document.querySelectorAll(".sortable thead th")) {
  const button = document.createElement("button");
  button.append(...header.childNodes);
  button.addEventListener("click", () => sortBy(header));
  header.append(button);
}

const filter = document.querySelector("#filter");
if (filter) {
  filter.hidden = false;
  filter.addEventListener("change", ({ target }) => {
    for (const track of document.querySelectorAll("[data-track]")) {
      track.hidden = target.value !== "" && track.dataset.track !== target.value;
    }
    for (const section of document.querySelectorAll("section")) {
      section.hidden = !section.querySelector("[data-track]:not([hidden])");
    }
  });
}
