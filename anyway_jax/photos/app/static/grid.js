// A grid of any number of photos, of which only those in sight exist as elements.
// The cursor and the selection are photos, not places, so they stay with them in any order.

import { byId, make } from "./dom.js";
import { fileName, photoAddress } from "./store.js";

const CAPTION = 24;
const SPARE_LINES = 2;

export class Grid {
  rows = [];
  selected = new Set();
  cursor = null;
  #anchor = null;
  #tiles = new Map();
  #columns = 1;
  #height = 1;

  constructor({ caption, onSelect, onOpen }) {
    Object.assign(this, { caption, onSelect, onOpen, frame: byId("grid"), space: byId("tiles") });
    this.frame.onscroll = () => this.draw();
    new ResizeObserver(() => this.draw()).observe(this.frame);
  }

  show(rows, afresh) {
    const present = new Set(afresh ? [] : rows);
    this.rows = rows;
    this.selected = new Set([...this.selected].filter((row) => present.has(row)));
    if (!present.has(this.cursor)) this.cursor = afresh ? (rows[0] ?? null) : null;
    if (!present.has(this.#anchor)) this.#anchor = this.cursor;
    if (afresh) this.frame.scrollTop = 0;
    this.draw();
  }

  // What an action applies to.
  get chosen() {
    return this.selected.size || this.cursor === null ? [...this.selected] : [this.cursor];
  }

  // These photos have been dealt with, so the cursor goes on to the next that has not.
  leave(rows) {
    const [done, place] = [new Set(rows), this.rows.indexOf(this.cursor)];
    const isLeft = (row) => !done.has(row);
    const next = this.rows.slice(place).find(isLeft) ?? this.rows.findLast(isLeft) ?? null;
    this.selected.clear();
    if (done.has(this.cursor)) this.goTo((this.#anchor = next));
  }

  letGo() {
    this.selected.clear();
    this.cursor = null;
  }

  goTo(row) {
    this.cursor = row;
    if (row === null) return;
    const top = Math.floor(this.rows.indexOf(row) / this.#columns) * this.#height;
    const lowest = top + this.#height - this.frame.clientHeight;
    this.frame.scrollTop = Math.min(Math.max(this.frame.scrollTop, lowest), top);
    this.select(this.selected);
  }

  select(rows) {
    this.selected = new Set(rows);
    this.draw();
    this.onSelect();
  }

  step(change, selecting = false) {
    const place = this.cursor === null ? 0 : this.rows.indexOf(this.cursor) + change;
    this.goTo(this.rows[Math.max(Math.min(place, this.rows.length - 1), 0)]);
    if (selecting) this.select([...this.selected, ...this.#fromAnchor()]);
    else this.#anchor = this.cursor;
    return this.cursor;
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
    else if (this.cursor === null && event.key !== "Escape") return false;
    else if (event.key === " ") this.#toggle();
    else if (event.key === "Enter") this.onOpen(this.cursor);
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
    this.frame.setAttribute("aria-activedescendant", `photo-${this.cursor}`);
  }

  #newTile(row) {
    const image = make("img", { src: photoAddress(row, "small"), alt: fileName(row), decoding: "async", draggable: false });
    const properties = { id: `photo-${row}`, className: "tile", role: "option" };
    const tile = make("div", properties, make("div", {}, image, make("span")));
    tile.ondblclick = () => this.onOpen(row);
    tile.onclick = (event) => {
      this.cursor = row;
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
    tile.classList.toggle("cursor", row === this.cursor);
    tile.title = `${fileName(row)}\n${text}`;
    const caption = tile.querySelector("span");
    if (caption.textContent !== text) Object.assign(caption, { textContent: text, className });
  }

  #toggle() {
    const row = (this.#anchor = this.cursor);
    if (!this.selected.delete(row)) this.selected.add(row);
    this.select(this.selected);
  }

  #fromAnchor() {
    const ends = [this.#anchor ?? this.cursor, this.cursor].map((row) => this.rows.indexOf(row));
    return this.rows.slice(Math.min(...ends), Math.max(...ends) + 1);
  }
}
