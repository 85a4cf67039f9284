// Shared by both pages. These are classic scripts, since browsers refuse modules from file://.
// Names and labels reach the page only as text nodes and attribute values, never as HTML.
"use strict";

const KINDS = ["action", "spatial", "comparative"];
const data = JSON.parse(document.getElementById("data").textContent);

const byId = (id) => document.getElementById(id);
const readable = (name) => name.replaceAll("_", " ");
const percent = (score) => `${Math.round(100 * score)}%`;
const number = (count) => count.toLocaleString("en");
const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const fold = (text) => text.normalize("NFC").toLowerCase();
const wordsOf = (text) => fold(text).split(/[\s_-]+/).filter(Boolean);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(node.style, value);
    else if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function formatTime(seconds, decimals = 1) {
  const scale = 10 ** decimals;
  const ticks = Math.round(seconds * scale);
  const minutes = Math.floor(ticks / (60 * scale));
  const rest = ((ticks % (60 * scale)) / scale).toFixed(decimals).padStart(decimals ? 3 + decimals : 2, "0");
  if (minutes < 60) return `${minutes}:${rest}`;
  return `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}:${rest}`;
}

// A test of whether a triplet's words hold the typed words in order. `*` stands for a word or more.
// The last one may be unfinished, unless it is a word in its own right: `car` is not `carry`.
function tripletMatcher(text, knownWords) {
  const typed = wordsOf(text);
  const unfinished = knownWords.has(typed.at(-1)) ? -1 : typed.length - 1;
  return (words) => {
    let next = 0;
    for (const word of words) {
      const wanted = typed[next];
      if (wanted === "*" || wanted === word || (next === unfinished && word.startsWith(wanted))) next++;
      if (next >= typed.length) break;
    }
    return next >= typed.length;
  };
}

// The text box and the switches for kinds. The text lives in the address, so that Back restores it.
class Filter {
  constructor(kindsPresent, onChange) {
    this.input = byId("filter");
    this.input.value = new URLSearchParams(location.hash.slice(1)).get("q") ?? "";
    this.kinds = new Set(KINDS);
    this.changed = () => {
      history.replaceState(null, "", this.hash || location.pathname);
      onChange();
    };
    this.input.addEventListener("input", this.changed);
    for (const kind of KINDS.filter((name) => kindsPresent.has(name))) {
      const chip = html("button", { class: `chip ${kind}`, "aria-pressed": true }, kind);
      chip.addEventListener("click", () => {
        if (!this.kinds.delete(kind)) this.kinds.add(kind);
        chip.setAttribute("aria-pressed", this.kinds.has(kind));
        onChange();
      });
      byId("kinds").append(chip);
    }
  }

  get text() {
    return this.input.value.trim();
  }

  get hash() {
    return this.text ? `#${new URLSearchParams({ q: this.text })}` : "";
  }

  set(text) {
    this.input.value = text;
    this.changed();
  }
}

// Shows a long list a page at a time, so that its length costs nothing.
function showPaged(container, items, pageSize, draw, emptyText) {
  let shown = 0;
  const more = html("button", { class: "more", onclick: () => showMore() });
  function showMore() {
    more.before(...items.slice(shown, shown + pageSize).map(draw));
    shown += pageSize;
    more.textContent = `Show more (${number(items.length - shown)} left)`;
    if (shown >= items.length) more.remove();
  }
  container.replaceChildren(more);
  showMore();
  if (!items.length) container.append(html("p", { class: "empty" }, emptyText));
}
