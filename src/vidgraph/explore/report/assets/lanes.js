// The relation timeline: a lane for each triplet of tracks, with a bar for each of its spans.
"use strict";

const TICK_STEPS_S = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400];

function describe({ subjectId, predicate, objectId, start, end, score, model }) {
  const triplet = `${data.tracks[subjectId].name} ${readable(predicate)} ${data.tracks[objectId].name}`;
  return `${triplet}\n${formatTime(start)} to ${formatTime(end)}, ${percent(score)}, ${model}`;
}

class Lanes {
  constructor(onPick, onSeek) {
    this.onPick = onPick;
    this.shown = [];
    const ruler = byId("ruler");
    const step = TICK_STEPS_S.find((seconds) => data.duration / seconds <= 8) ?? data.duration;
    for (let tick = 0; tick * step < 0.96 * data.duration; tick++) {
      ruler.append(html("span", { style: { left: this.share(tick * step) } }, formatTime(tick * step, step < 1 ? 1 : 0)));
    }
    this.playheads = [html("i", { class: "playhead" }), html("i", { class: "playhead" })];
    ruler.append(this.playheads[0]);
    byId("lanes").after(html("div", { class: "lane cursor" }, html("span"), html("div", { class: "spans" }, this.playheads[1])));
    ruler.addEventListener("click", (event) => {
      const { left, width } = ruler.getBoundingClientRect();
      onSeek((data.duration * (event.clientX - left)) / width);
    });
  }

  share(seconds) {
    return `${(100 * seconds) / data.duration}%`;
  }

  // `relations` come best first, and so do the lanes.
  list(relations) {
    const lanes = new Map();
    for (const relation of relations) {
      if (!lanes.has(relation.lane)) lanes.set(relation.lane, []);
      lanes.get(relation.lane).push(relation);
    }
    this.shown = [];
    byId("relation-count").textContent = number(relations.length);
    const none = data.relations.length ? "No relation matches." : "No relation was found in this video.";
    showPaged(byId("lanes"), [...lanes.values()], 100, (spans) => this.lane(spans), none);
  }

  lane(spans) {
    const [best] = spans;
    const track = (id) => html("span", { style: { color: data.tracks[id].colour } }, data.tracks[id].name);
    const bars = spans.map((span) => html("button", {
      class: "span", title: describe(span), "aria-label": describe(span), onclick: () => this.onPick(span),
      style: { left: this.share(span.start), width: this.share(span.end - span.start), opacity: 0.35 + 0.65 * span.score },
    }));
    const node = html("div", { class: `lane ${best.kind}` },
      html("button", { class: "lane-name", title: describe(best), onclick: () => this.onPick(best) },
        html("span", { class: "triplet" }, track(best.subjectId), " ", html("b", {}, readable(best.predicate)), " ", track(best.objectId)),
        html("span", { class: "score" }, percent(best.score))),
      html("div", { class: "spans" }, ...bars.reverse()));
    this.shown.push({ key: best.lane, node });
    return node;
  }

  draw(time, current, picked) {
    for (const playhead of this.playheads) playhead.style.left = this.share(time);
    const active = new Set(current.map((relation) => relation.lane));
    for (const { key, node } of this.shown) {
      node.classList.toggle("active", active.has(key));
      node.classList.toggle("picked", key === picked?.lane);
    }
  }
}
