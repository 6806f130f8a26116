// @ts-check
const body = /** @type {HTMLElement} */ (document.querySelector("#nodes tbody"));
const filter = /** @type {HTMLInputElement} */ (document.querySelector("input"));
const state = /** @type {HTMLSelectElement} */ (document.querySelector("select"));
const count = /** @type {HTMLOutputElement} */ (document.querySelector("output"));
const rows = [...body.querySelectorAll("tr")];
const headers = [...document.querySelectorAll("#nodes th")];
const order = new Intl.Collator("en", { numeric: true });

/** @type {(row: HTMLTableRowElement, column: number) => string} */
const text = (row, column) => row.cells[column].textContent ?? "";

/** @type {(row: HTMLTableRowElement, column: number) => string} */
const key = (row, column) => row.cells[column].dataset.order ?? text(row, column);

/** @returns {void} */
function show() {
  const wanted = filter.value.trim().toLowerCase();
  for (const row of rows) {
    const matches = headers.some((_, column) => text(row, column).toLowerCase().includes(wanted));
    row.hidden = !matches || (state.value !== "" && row.dataset.state !== state.value);
  }
  count.value = `${rows.filter((row) => !row.hidden).length} of ${rows.length} shown`;
}

headers.forEach((header, column) => header.addEventListener("click", () => {
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  headers.forEach((other) => other.removeAttribute("aria-sort"));
  header.ariaSort = sign === 1 ? "ascending" : "descending";
  rows.sort((one, other) => sign * order.compare(key(one, column), key(other, column)));
  body.replaceChildren(...rows);
}));
filter.addEventListener("input", show);
state.addEventListener("input", show);
show();
