// The graph of the current moment: the best relation of each pair, between tracks on a ring.
"use strict";

const GRAPH_NODES = 8;
const GRAPH_EDGES = 8;

class Graph {
  constructor(onPick, onResize) {
    this.onPick = onPick;
    this.size = [0, 0];
    new ResizeObserver(([{ contentRect }]) => {
      this.size = [contentRect.width, contentRect.height];
      onResize();
    }).observe(byId("graph-well"));
  }

  // `relations` come best first.
  draw(trackIds, relations, picked) {
    const nodes = new Set();
    const edges = new Map();
    for (const relation of relations) {
      const { subjectId, objectId } = relation;
      if (edges.size === GRAPH_EDGES) break;
      const fits = nodes.size + !nodes.has(subjectId) + !nodes.has(objectId) <= GRAPH_NODES;
      // With few tracks there is room for an edge each way.
      const key = trackIds.length <= 3 ? [subjectId, objectId].join() : pairKey(relation);
      if (!fits || edges.has(key)) continue;
      edges.set(key, relation);
      nodes.add(subjectId).add(objectId);
    }
    for (const id of trackIds) if (nodes.size < GRAPH_NODES && (!edges.size || trackIds.length <= GRAPH_NODES)) nodes.add(id);
    const counted = edges.size < relations.length ? `best ${edges.size} of ` : "";
    byId("moment-count").textContent = `${plural(trackIds.length, "track")} · ${counted}${plural(relations.length, "relation")}`;

    const state = [this.size, [...nodes], [...edges.values()].map((edge) => edge.rank), picked?.rank].join("|");
    if (state === this.state) return;
    this.state = state;
    this.paint(this.arrange([...nodes], [...edges.values()]), [...edges.values()], picked);
  }

  // Related tracks become neighbours on the ring. Starting from the lowest id keeps it steady.
  arrange(ids, edges) {
    const byNumber = (a, b) => a - b;
    const order = new Set();
    const visit = (id) => {
      if (order.has(id)) return;
      order.add(id);
      const ends = edges.map((edge) => [edge.subjectId, edge.objectId]).filter((pair) => pair.includes(id));
      ends.flat().sort(byNumber).forEach(visit);
    };
    ids.sort(byNumber).forEach(visit);
    const start = order.size === 2 ? -0.75 * Math.PI : -Math.PI / 2;
    const angles = [...order].map((_, index) => start + (2 * Math.PI * index) / order.size);
    // The ring is stretched to fill the panel, less room for the names.
    const [xs, ys] = [[Math.cos, 64], [Math.sin, 30]].map(([project, margin], axis) => {
      const values = angles.map(project);
      const [low, high] = [Math.min(...values), Math.max(...values)];
      const share = (value) => (high > low ? (value - low) / (high - low) : 0.5);
      return values.map((value) => margin + share(value) * (this.size[axis] - 2 * margin));
    });
    return new Map([...order].map((id, index) => [id, [xs[index], ys[index]]]));
  }

  // Edges each way bow apart. One between close neighbours bows inwards, to make room for its name.
  controlPoint(from, to, twoWay) {
    const middle = between(from, to, 0.5);
    const length = Math.hypot(to[0] - from[0], to[1] - from[1]);
    const normal = [(to[1] - from[1]) / length, (from[0] - to[0]) / length];
    const inwards = normal[0] * (this.size[0] / 2 - middle[0]) + normal[1] * (this.size[1] / 2 - middle[1]) > 0;
    const cramped = length < 220 && Math.abs(to[1] - from[1]) < 60;
    const bow = twoWay ? 64 : (inwards ? 1 : -1) * (cramped ? 90 : 0.06 * length);
    return middle.map((value, axis) => value + bow * normal[axis]);
  }

  paint(positions, edges, picked) {
    const labels = new Labels(...this.size);
    const plates = new Map();
    for (const [id, position] of positions) {
      labels.place(id, data.tracks[id].name, () => [position], { needed: true, class: "label node", fill: data.tracks[id].colour });
      plates.set(id, labels.taken.at(-1));
    }
    const curves = edges.map((edge) => {
      const [from, to] = [positions.get(edge.subjectId), positions.get(edge.objectId)];
      const twoWay = edges.some((other) => other !== edge && pairKey(other) === pairKey(edge));
      const control = this.controlPoint(from, to, twoWay);
      const at = (share) => between(between(from, control, share), between(control, to, share), share);
      const outside = (id) => ([px, py]) => {
        const [x1, y1, x2, y2] = plates.get(id);
        return px < x1 - 4 || px > x2 + 4 || py < y1 - 4 || py > y2 + 4;
      };
      const points = Array.from({ length: 101 }, (_, step) => at(step / 100))
        .filter(outside(edge.subjectId)).filter(outside(edge.objectId));
      if (points.length > 2) labels.keepClear(points.at(-1), 9);
      return { edge, at, points, look: `${edge.kind}${edge === picked ? " picked" : ""}` };
    });
    const shapes = curves.filter(({ points }) => points.length > 2).map(({ points, look }) =>
      svg("g", { class: `edge ${look}` },
        svg("polyline", { points: points.slice(0, -1).join(" ") }),
        svg("path", { d: arrowHead(points.at(-3), points.at(-1), 9) })));
    for (const { edge, at, look } of curves) {
      const centres = () => [0.5, 0.42, 0.58, 0.34, 0.66, 0.26, 0.74].map(at);
      labels.place(edge, readable(edge.predicate), centres, { needed: true, class: `label predicate ${look}`, onclick: () => this.onPick(edge) })
        .append(svg("title", {}, describe(edge)));
    }
    if (!positions.size) shapes.push(svg("text", { class: "empty", x: "50%", y: "50%" }, "Nothing in view"));
    byId("graph").replaceChildren(...shapes, ...labels.nodes);
  }
}
