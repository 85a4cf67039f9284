// The boxes and the few best relations, over the player.
"use strict";

const ARROWS = 3;
const CROWD = 8; // with more tracks in view, only those in a drawn relation are named

function boxAt({ times, corners }, time) {
  let [low, high] = [0, times.length - 1];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (times[middle] <= time) low = middle;
    else high = middle - 1;
  }
  const next = Math.min(low + 1, times.length - 1);
  const share = next === low ? 0 : clamp((time - times[low]) / (times[next] - times[low]), 0, 1);
  return between(corners.slice(4 * low, 4 * low + 4), corners.slice(4 * next, 4 * next + 4), share);
}

class Overlay {
  constructor(onResize) {
    this.choices = new Map();
    this.scale = 0;
    new ResizeObserver(([{ contentRect }]) => {
      this.scale = Math.min(contentRect.width / data.width, contentRect.height / data.height);
      byId("stage").style.width = `${this.scale * data.width}px`;
      byId("stage").style.height = `${this.scale * data.height}px`;
      onResize();
    }).observe(byId("well"));
    byId("boxes").addEventListener("click", (event) => {
      event.target.setAttribute("aria-pressed", !byId("overlay").toggleAttribute("hidden"));
    });
  }

  // `relations` come best first. If `isolated`, everything else recedes.
  draw(time, appearances, relations, isolated) {
    const limits = [data.width, data.height];
    const onScreen = (value, corner) => clamp(value, 0, limits[corner % 2]) * this.scale;
    const boxes = new Map(appearances.map((seen) => [seen.track, boxAt(seen, time).map(onScreen)]));
    const shown = new Map();
    for (const relation of relations) {
      if (shown.size === ARROWS) break;
      const inView = boxes.has(relation.subjectId) && boxes.has(relation.objectId);
      const repeats = (other) => other.subjectId === relation.subjectId && other.predicate === relation.predicate;
      if (inView && !shown.has(pairKey(relation)) && ![...shown.values()].some(repeats)) shown.set(pairKey(relation), relation);
    }
    const featured = new Set([...shown.values()].flatMap((relation) => [relation.subjectId, relation.objectId]));
    const subdued = featured.size > 0 && (isolated || boxes.size > CROWD);
    const others = [...boxes.keys()].filter((id) => !featured.has(id));

    const shapes = [...others, ...featured].map((id) => {
      const [x, y, right, bottom] = boxes.get(id);
      const look = subdued && !featured.has(id) ? "box faint" : "box";
      return svg("rect", { class: look, "data-track": id, x, y, width: right - x, height: bottom - y, rx: 2, stroke: data.tracks[id].colour });
    });
    const labels = new Labels(this.scale * data.width, this.scale * data.height, this.choices);
    const centre = (id) => between(boxes.get(id).slice(0, 2), boxes.get(id).slice(2), 0.5);
    const arrows = [...shown.values()].map((relation) => [relation, centre(relation.subjectId), centre(relation.objectId)]);
    for (const [, tail, tip] of arrows) {
      shapes.push(...this.arrow(tail, tip));
      labels.keepClear(tail, 5);
      labels.keepClear(tip, 13);
    }
    for (const [relation, tail, tip] of arrows) this.placePredicate(labels, relation, tail, tip);
    for (const [, tail, tip] of arrows) {
      for (let step = 1; step < 16; step++) labels.keepClear(between(tail, tip, step / 16), 3);
    }
    for (const id of featured) this.placeName(labels, id, boxes.get(id), true);
    if (!subdued) for (const id of others.slice(0, CROWD)) this.placeName(labels, id, boxes.get(id), false);
    this.choices = labels.choices;
    byId("overlay").replaceChildren(...shapes, ...labels.nodes);
  }

  // It stops short of the centre, where another arrow may start.
  arrow(tail, centre) {
    const length = Math.hypot(centre[0] - tail[0], centre[1] - tail[1]);
    if (length < 24) return [];
    const tip = between(centre, tail, 7 / length);
    const line = `M${tail}L${between(centre, tail, 15 / length)}`;
    return ["arrow rim", "arrow"].map((look) => svg("g", { class: look },
      svg("path", { d: line + arrowHead(tail, tip, 10) }),
      svg("circle", { cx: tail[0], cy: tail[1], r: 2.5 })));
  }

  placeName(labels, id, [left, top, right, bottom], needed) {
    const half = LABEL_HEIGHT / 2;
    const centres = (width) => [top - half, top + half, bottom + half, bottom - half]
      .flatMap((y) => [[left - 1 + width / 2, y], [right + 1 - width / 2, y]]);
    labels.place(id, data.tracks[id].name, centres, { needed, class: "label", fill: data.tracks[id].colour });
  }

  placePredicate(labels, relation, tail, tip) {
    const [x, y] = between(tail, tip, 0.5);
    const centres = (width) => [
      ...[0.5, 0.35, 0.65].map((share) => between(tail, tip, share)),
      ...[[0, -1], [0, 1], [0.65, 0], [-0.65, 0], [0, -1.6], [0, 1.6]]
        .map(([across, down]) => [x + across * width, y + down * LABEL_HEIGHT]),
    ];
    labels.place(pairKey(relation), readable(relation.predicate), centres, { needed: true, class: "label", fill: "#fff" });
  }
}
