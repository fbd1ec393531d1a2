// Making elements. Text goes in as text nodes, so that no name is ever read as markup.

export const byId = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

export function button({ title, key, run, main = false, disabled = false }) {
  const properties = { onclick: run, className: main ? "main" : "", disabled };
  return make("button", properties, title, key && " ", key && make("kbd", {}, key));
}

export const number = (count) => count.toLocaleString("en");
export const photos = (count) => `${number(count)} photo${count === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.round(100 * share)}%`;

// Redrawing takes the keyboard's focus away, so it is done only when `content` has changed.
export function redraw(element, content, draw) {
  const signature = JSON.stringify(content);
  if (element.signature === signature) return false;
  const place = [...element.querySelectorAll("button")].indexOf(document.activeElement);
  element.signature = signature;
  element.replaceChildren(...draw().filter(Boolean));
  element.querySelectorAll("button")[place]?.focus({ preventScroll: true });
  return true;
}
