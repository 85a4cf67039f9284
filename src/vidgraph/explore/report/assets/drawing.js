// Labels and arrows in SVG, for the overlay and the graph. Units are CSS pixels.
"use strict";

const LABEL_HEIGHT = 20;
const LABEL_CHARACTERS = 32;
const measurer = document.createElement("canvas").getContext("2d");
measurer.font = `600 12px ${getComputedStyle(document.body).fontFamily}`;

const between = (from, to, share) => from.map((value, axis) => value + share * (to[axis] - value));
const pairKey = (relation) => [relation.subjectId, relation.objectId].sort().join();

// Puts each label on the first free spot, trying its last one first so that it does not jump.
class Labels {
  constructor(width, height, lastChoices = new Map()) {
    Object.assign(this, { width, height, lastChoices, choices: new Map(), taken: [], nodes: [] });
  }

  keepClear([x, y], radius) {
    this.taken.push([x - radius, y - radius, x + radius, y + radius]);
  }

  covered([x1, y1, x2, y2]) {
    const overlap = (low, high) => Math.max(0, high - low);
    return this.taken.reduce((area, other) =>
      area + overlap(Math.max(x1, other[0]), Math.min(x2, other[2])) * overlap(Math.max(y1, other[1]), Math.min(y2, other[3])), 0);
  }

  // `centres` gives the spots for a label of a given width. Returns its node, if it found room.
  place(key, fullText, centres, { needed, ...attributes }) {
    const text = fullText.length > LABEL_CHARACTERS ? `${fullText.slice(0, LABEL_CHARACTERS - 1)}…` : fullText;
    const width = measurer.measureText(text).width + 14;
    const spots = centres(width).map(([x, y]) => {
      const left = clamp(x - width / 2, 0, this.width - width);
      const top = clamp(y - LABEL_HEIGHT / 2, 0, this.height - LABEL_HEIGHT);
      return [left, top, left + width, top + LABEL_HEIGHT];
    });
    const covered = spots.map((spot) => this.covered(spot));
    const last = this.lastChoices.get(key);
    const choice = covered[last] === 0 ? last : covered.indexOf(Math.min(...covered));
    if (covered[choice] > 0 && !needed) return null;
    this.choices.set(key, choice);
    this.taken.push(spots[choice]);
    const [left, top] = spots[choice];
    const node = svg("g", { ...attributes, transform: `translate(${left} ${top})` },
      svg("rect", { width, height: LABEL_HEIGHT, rx: 5 }),
      svg("text", { x: width / 2, y: 14.2 }, text));
    this.nodes.unshift(node);
    return node;
  }
}

// The path of a triangle that points from `from` at `tip`.
function arrowHead(from, tip, size) {
  const angle = Math.atan2(tip[1] - from[1], tip[0] - from[0]);
  const barb = (turn) => [tip[0] - size * Math.cos(angle + turn), tip[1] - size * Math.sin(angle + turn)];
  return `M${tip}L${barb(0.42)}L${barb(-0.42)}Z`;
}
