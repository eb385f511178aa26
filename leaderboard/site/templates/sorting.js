// A click on a column's arrows sorts each track by it. Without scripts the tables read in ranked order.
function compare(a, b, sign) {
  // Empty cells go last in both directions.
  if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
  return sign * (isNaN(a - b) ? a.localeCompare(b) : a - b);
}

function sortBy(header) {
  const opposite = { ascending: "descending", descending: "ascending" };
  const order = opposite[header.getAttribute("aria-sort")] ?? header.dataset.first ?? "descending";
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", order);
  const value = (row) => row.cells[header.cellIndex].dataset.value;
  for (const track of header.closest("table").tBodies) {
    const rows = [...track.querySelectorAll("tr:not(.track)")];
    track.append(...rows.sort((a, b) => compare(value(a), value(b), order === "ascending" ? 1 : -1)));
  }
}

for (const header of document.querySelectorAll(".sortable thead tr:last-child th")) {
  const button = document.createElement("button");
  button.setAttribute("aria-label", `Sort by ${header.textContent}`);
  button.addEventListener("click", () => sortBy(header));
  header.append(button);
}
