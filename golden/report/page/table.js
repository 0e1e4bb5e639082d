// A table that sorts, filters and pages. Only one page is in the document, so the number of items costs little.
//
// A column is {title, width, value(item), cell(item), numeric, ascending, help}. It sorts by `value`, nulls last, and a
// numeric one largest first unless it is `ascending`. Rows show `cell`, or else the value. The filter searches the
// values that are strings, and `hiddenText(item)`. A group is {label, has(item)}, and gets a button that keeps only its
// items. `detail(item)` may give an element to show under the row, and `activate(item)` answers a click on it.
class Table {
  constructor({ items, columns, groups = [], pageSize, placeholder, hiddenText, rowClass, detail, activate }) {
    Object.assign(this, { items, columns, pageSize, hiddenText, rowClass, detail, activate });
    this.shown = items;
    this.page = 0;
    this.sorting = null;
    this.group = null;

    const input = () => this.arrange();
    this.filter = html("input", { class: "control", type: "search", placeholder, "aria-label": placeholder, input });
    this.groupButtons = new Map();
    for (const group of groups) {
      const count = items.filter(group.has).length;
      const label = [group.label, " ", muted(grouped(count))];
      if (count > 0) this.groupButtons.set(group, control(label, () => this.toggleGroup(group)));
    }
    this.position = muted();
    this.previous = control("Previous", () => this.turnTo(this.page - 1));
    this.next = control("Next", () => this.turnTo(this.page + 1));
    const pager = html("div", { class: "row push pager" }, this.position, this.previous, this.next);
    this.controls = [this.filter, ...this.groupButtons.values(), pager];

    this.headers = columns.map((column) => {
      const button = html("button", { title: column.help, click: () => this.sortBy(column) }, column.title);
      const style = column.width && `width:${column.width}px`;
      return html("th", { class: column.numeric && "numeric", style }, button);
    });
    this.body = html("tbody");
    const table = html("table", {}, html("thead", {}, html("tr", {}, this.headers)), this.body);
    this.element = html("div", { class: "scroller" }, table);
    this.draw();
  }

  sortBy(column) {
    const first = column.numeric && !column.ascending ? -1 : 1;
    this.sorting = { column, sign: this.sorting?.column === column ? -this.sorting.sign : first };
    for (const header of this.headers) header.removeAttribute("aria-sort");
    const header = this.headers[this.columns.indexOf(column)];
    header.setAttribute("aria-sort", this.sorting.sign > 0 ? "ascending" : "descending");
    this.arrange();
  }

  toggleGroup(group) {
    this.group = this.group === group ? null : group;
    for (const [other, button] of this.groupButtons) button.setAttribute("aria-pressed", other === this.group);
    this.arrange();
  }

  // Turns to the item's page, unless the filter hides it.
  reveal(item) {
    const position = this.shown.indexOf(item);
    this.turnTo(position < 0 ? this.page : Math.floor(position / this.pageSize));
  }

  turnTo(page) {
    this.page = page;
    this.draw();
  }

  arrange() {
    const words = this.filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    const matches = (item) => {
      const texts = this.columns.map((column) => column.value(item)).filter((value) => typeof value === "string");
      const text = [...texts, this.hiddenText?.(item)].join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    };
    this.shown = this.items.filter((item) => (!this.group || this.group.has(item)) && matches(item));
    if (this.sorting) {
      const { column, sign } = this.sorting;
      const compare = column.numeric ? (a, b) => (a > b) - (a < b) : new Intl.Collator("en", { numeric: true }).compare;
      this.shown.sort((first, second) => {
        const [a, b] = [column.value(first), column.value(second)];
        return a === null || b === null ? (a === null) - (b === null) : sign * compare(a, b);
      });
    }
    this.turnTo(0);
  }

  draw() {
    const start = this.page * this.pageSize;
    const end = Math.min(start + this.pageSize, this.shown.length);
    const count = this.shown.length;
    fill(this.position, count === 0 ? "No match" : `${grouped(start + 1)}–${grouped(end)} of ${grouped(count)}`);
    this.previous.disabled = start === 0;
    this.next.disabled = end === count;
    this.previous.hidden = this.next.hidden = this.items.length <= this.pageSize;

    const focused = this.rows?.indexOf(document.activeElement) ?? -1;
    const items = this.shown.slice(start, end);
    this.rows = items.map((item) => this.row(item));
    fill(this.body, items.map((item, i) => [this.rows[i], this.detailRow(item)]));
    this.rows[focused]?.focus({ preventScroll: true });
  }

  row(item) {
    const cells = this.columns.map(({ value, cell, numeric }) => {
      const title = !numeric && value(item) && printable(value(item));
      return html("td", { class: numeric && "numeric", title }, cell ? cell(item) : value(item));
    });
    // A drag that selects a name to copy also ends in a click.
    const click = () => getSelection().isCollapsed && this.activate(item);
    const keydown = (event) => event.key === "Enter" && this.activate(item);
    return html("tr", { class: this.rowClass?.(item), tabindex: 0, click, keydown }, cells);
  }

  detailRow(item) {
    const detail = this.detail?.(item);
    return detail ? html("tr", { class: "detail" }, html("td", { colspan: this.columns.length }, detail)) : null;
  }
}
