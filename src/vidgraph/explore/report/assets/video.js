// A video's page: keeps the player, the boxes, the timeline and the graph at the same moment.
"use strict";

const relations = data.relations.map(
  ([subjectId, subject, predicate, object, objectId, kind, start, end, score, model], rank) => ({
    subjectId, predicate, objectId, kind, start, end, score, model, rank,
    lane: `${subjectId} ${objectId} ${predicate}`,
    words: wordsOf(`${subject} #${subjectId} ${predicate} ${object} #${objectId}`),
  }));
const knownWords = new Set(relations.flatMap((relation) => relation.words));

let listed = relations;
let picked = null;

function draw(time = player.time) {
  const holds = (span) => span.start <= time + 0.0002 && time + 0.0002 < span.end;
  const appearances = data.appearances.filter(holds);
  const current = listed.filter(holds);
  const chosen = current.find((relation) => relation.lane === picked?.lane);
  overlay.draw(time, appearances, chosen ? [chosen] : current, Boolean(chosen));
  graph.draw(appearances.map((seen) => seen.track), chosen ? [...new Set([chosen, ...current])] : current, chosen);
  lanes.draw(time, current, picked);
}

// A second click on a relation, at its start, shows all of them again.
function pick(relation, seek) {
  const again = relation === picked && (!seek || Math.abs(player.time - relation.start) < 0.002);
  picked = again ? null : relation;
  if (seek) player.seek(relation.start);
  else draw();
}

function applyFilter() {
  const matches = tripletMatcher(filter.text, knownWords);
  const threshold = byId("threshold").valueAsNumber / 100;
  byId("threshold-value").textContent = percent(threshold);
  listed = relations.filter(({ kind, score, words }) => filter.kinds.has(kind) && score >= threshold && matches(words));
  lanes.list(listed);
  draw();
}

const filter = new Filter(new Set(relations.map((relation) => relation.kind)), applyFilter);
const overlay = new Overlay(draw);
const graph = new Graph((relation) => pick(relation, false), draw);
const lanes = new Lanes((relation) => pick(relation, true), (time) => player.seek(time));
const player = new Player(draw);

document.body.classList.toggle("portrait", data.height > data.width);
byId("facts").textContent = [
  `${data.width}×${data.height}`,
  `${Number(data.fps.toFixed(2))} fps`,
  plural(Object.keys(data.tracks).length, "track"),
].join(" · ");
byId("error").hidden = !data.error;
byId("error").textContent = data.error;
byId("back").href += filter.hash;
byId("threshold").addEventListener("input", applyFilter);
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && picked) pick(picked, false);
});
applyFilter();
// Start at the best relation, unless there is no filter and the first frame has something to show.
const opensEmpty = !listed.some((relation) => relation.start < 0.002);
player.seek((filter.text || opensEmpty) && listed.length ? listed[0].start : 0);
