// A grid of any number of photos, of which only those in sight exist as elements.

import { byId, make, photoAddress } from "./dom.js";
import { fileName } from "./store.js";

const CAPTION = 24;
const SPARE_LINES = 2;

export class Grid {
  rows = [];
  selected = new Set();
  cursor = 0;
  #anchor = 0;
  #tiles = new Map();
  #columns = 1;
  #height = 1;

  constructor({ caption, onSelect, onOpen }) {
    Object.assign(this, { caption, onSelect, onOpen, frame: byId("grid"), space: byId("tiles") });
    this.frame.onscroll = () => this.draw();
    new ResizeObserver(() => this.draw()).observe(this.frame);
  }

  // While the section stays, so do the scroll position, the cursor's place and the selection.
  show(rows, isAnotherSection) {
    const present = new Set(isAnotherSection ? [] : rows);
    this.rows = rows;
    this.selected = new Set([...this.selected].filter((row) => present.has(row)));
    this.cursor = isAnotherSection ? 0 : Math.max(Math.min(this.cursor, rows.length - 1), 0);
    if (isAnotherSection) this.frame.scrollTop = this.#anchor = 0;
    this.draw();
  }

  // What an action applies to.
  get chosen() {
    return this.selected.size ? [...this.selected] : this.rows.slice(this.cursor, this.cursor + 1);
  }

  select(rows) {
    this.selected = new Set(rows);
    this.draw();
    this.onSelect();
  }

  step(change, selecting = false) {
    this.cursor = Math.max(Math.min(this.cursor + change, this.rows.length - 1), 0);
    const top = Math.floor(this.cursor / this.#columns) * this.#height;
    const lowest = top + this.#height - this.frame.clientHeight;
    this.frame.scrollTop = Math.min(Math.max(this.frame.scrollTop, lowest), top);
    if (!selecting) this.#anchor = this.cursor;
    this.select(selecting ? [...this.selected, ...this.#fromAnchor()] : this.selected);
    return this.rows[this.cursor];
  }

  // Returns whether the key was the grid's.
  press(event) {
    const page = this.#columns * Math.max(Math.floor(this.frame.clientHeight / this.#height), 1);
    const change = {
      ArrowLeft: -1, ArrowRight: 1, ArrowUp: -this.#columns, ArrowDown: this.#columns,
      PageUp: -page, PageDown: page, Home: -Infinity, End: Infinity,
    }[event.key];
    if (!this.rows.length) return false;
    if (change) this.step(change, event.shiftKey);
    else if (event.key === " ") this.#toggle();
    else if (event.key === "Enter") this.onOpen(this.rows[this.cursor]);
    else if (event.key === "Escape") this.select([]);
    else return false;
    this.frame.focus();
    return true;
  }

  draw() {
    const { clientWidth, clientHeight } = this.frame;
    if (!clientWidth) return;
    this.#columns = Math.max(Math.floor(clientWidth / (clientWidth < 600 ? 110 : 150)), 1);
    const width = clientWidth / this.#columns;
    this.#height = Math.round(width) + CAPTION;
    this.space.style.height = `${Math.ceil(this.rows.length / this.#columns) * this.#height}px`;
    const line = Math.floor(this.frame.scrollTop / this.#height);
    const first = Math.max(line - SPARE_LINES, 0) * this.#columns;
    const last = (line + Math.ceil(clientHeight / this.#height) + SPARE_LINES) * this.#columns;
    const shown = new Map();
    this.rows.slice(first, last).forEach((row, offset) => {
      const tile = this.#tiles.get(row) ?? this.#newTile(row);
      this.#place(tile, row, first + offset, width);
      shown.set(row, tile);
    });
    for (const [row, tile] of this.#tiles) {
      if (shown.has(row)) continue;
      tile.querySelector("img").removeAttribute("src"); // Cancels its download.
      tile.remove();
    }
    this.#tiles = shown;
    this.frame.setAttribute("aria-activedescendant", `photo-${this.rows[this.cursor]}`);
  }

  #newTile(row) {
    const image = make("img", { src: photoAddress(row, "small"), alt: fileName(row), decoding: "async", draggable: false });
    const properties = { id: `photo-${row}`, className: "tile", role: "option", title: fileName(row) };
    const tile = make("div", properties, make("div", {}, image, make("span")));
    tile.ondblclick = () => this.onOpen(row);
    tile.onclick = (event) => {
      this.cursor = this.rows.indexOf(row);
      if (event.shiftKey) this.select([...this.selected, ...this.#fromAnchor()]);
      else this.#toggle();
    };
    return this.space.appendChild(tile);
  }

  #place(tile, row, place, width) {
    const [x, y] = [(place % this.#columns) * width, Math.floor(place / this.#columns) * this.#height];
    const [text, className] = this.caption(row);
    Object.assign(tile.style, { width: `${width}px`, height: `${this.#height}px`, translate: `${x}px ${y}px` });
    tile.ariaSelected = this.selected.has(row);
    tile.classList.toggle("cursor", place === this.cursor);
    const caption = tile.querySelector("span");
    if (caption.textContent !== text) Object.assign(caption, { textContent: text, className });
  }

  #toggle() {
    const row = this.rows[(this.#anchor = this.cursor)];
    if (!this.selected.delete(row)) this.selected.add(row);
    this.select(this.selected);
  }

  #fromAnchor() {
    return this.rows.slice(Math.min(this.#anchor, this.cursor), Math.max(this.#anchor, this.cursor) + 1);
  }
}
