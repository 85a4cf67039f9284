// The corpus page: totals, failures, triplet counts and a card per video.
"use strict";

const triplets = data.triplets.map(([subject, predicate, object, kind], index) => ({
  index, subject, predicate, object, kind,
  words: wordsOf(`${subject} ${predicate} ${object}`),
}));
const knownWords = new Set(triplets.flatMap((triplet) => triplet.words));
const foldedNames = data.videos.map((video) => fold(video.name));
const filter = new Filter(new Set(triplets.map((triplet) => triplet.kind)), update);
const sum = (values) => values.reduce((total, value) => total + value, 0);

function formatFootage(seconds) {
  if (seconds < 120) return `${Math.round(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${number(Math.round(seconds / 3600))} h`;
}

function showTotals() {
  const totals = {
    "Videos analysed": number(data.videos.length),
    Footage: formatFootage(sum(data.videos.map((video) => video.duration))),
    Tracks: number(sum(data.videos.map((video) => video.tracks))),
    Relations: number(sum(data.videos.map((video) => sum(video.counts)))),
    "Failed or partial": number(data.failures.length),
  };
  for (const [name, value] of Object.entries(totals)) {
    byId("totals").append(html("div", { class: "panel" }, html("dt", {}, name), html("dd", {}, value)));
  }
}

function showFailures() {
  const panel = byId("failures");
  panel.hidden = !data.failures.length;
  panel.open = data.failures.length <= 5;
  panel.firstElementChild.textContent = `${plural(data.failures.length, "video")} failed or stopped early`;
  showPaged(byId("failure-list"), data.failures, 50, (video) =>
    html("li", {},
      html("span", { class: `status ${video.status}` }, video.status),
      video.page ? html("a", { href: video.page }, video.name) : html("span", {}, video.name),
      html("span", { class: "cause" }, video.error ?? "")), "");
}

function tripletText({ subject, predicate, object, kind }) {
  return html("span", { class: `triplet ${kind}` },
    `${readable(subject)} `, html("b", {}, readable(predicate)), ` ${readable(object)}`);
}

function tripletRow({ triplet, times, videos }, most) {
  const text = readable(`${triplet.subject} ${triplet.predicate} ${triplet.object}`);
  return html("button",
    { class: `triplet-columns ${triplet.kind}`, title: text, onclick: () => filter.set(filter.text === text ? "" : text) },
    html("i", { style: { width: `${(100 * times) / most}%` } }),
    tripletText(triplet), html("span", {}, number(times)), html("span", {}, number(videos)));
}

function thumbnail({ size: [width, height], poster, boxes }) {
  const picture = svg("svg", { viewBox: `0 0 ${width} ${height}`, class: "thumbnail", "aria-hidden": true });
  picture.append(poster ? svg("image", { href: poster, width, height }) : svg("rect", { class: "backdrop", width, height }));
  for (const [colour, x1, y1, x2, y2] of boxes) {
    const outline = { x: x1, y: y1, width: x2 - x1, height: y2 - y1, stroke: colour };
    picture.append(svg("rect", { ...outline, fill: poster ? "none" : `${colour}1c` }));
  }
  return picture;
}

function card({ video, times, byName }, accepts) {
  const best = video.triplets.filter((index) => accepts(index, byName)).slice(0, 3);
  return html("a", { class: "panel card", href: video.page + (byName ? "" : filter.hash) },
    thumbnail(video),
    html("h3", { title: video.name }, video.name),
    html("p", {}, `${formatTime(video.duration, 0)} · ${plural(video.tracks, "track")} · ${plural(times, "relation")}`),
    ...best.map((index) => tripletText(triplets[index])));
}

function update() {
  const matches = tripletMatcher(filter.text, knownWords);
  const ofKind = triplets.map((triplet) => filter.kinds.has(triplet.kind));
  const matching = triplets.map((triplet) => ofKind[triplet.index] && matches(triplet.words));
  const accepts = (index, byName) => (byName ? ofKind : matching)[index];
  const typed = fold(filter.text);
  // Words that name a relation are not also looked for in file names.
  const searchNames = !typed || !matching.includes(true) || !wordsOf(typed).every((word) => knownWords.has(word) || word === "*");

  const counts = triplets.map((triplet) => ({ triplet, times: 0, videos: 0 }));
  const videos = [];
  data.videos.forEach((video, position) => {
    const byName = searchNames && foldedNames[position].includes(typed);
    let times = 0;
    video.triplets.forEach((index, at) => {
      if (!accepts(index, byName)) return;
      times += video.counts[at];
      counts[index].times += video.counts[at];
      counts[index].videos++;
    });
    if (times || byName) videos.push({ video, times, byName });
  });
  // With no filter, videos that have pictures come first. With one, those that match most.
  videos.sort((a, b) => (typed ? b.times - a.times : !a.video.poster - !b.video.poster));
  const found = counts.filter((count) => count.times);
  found.sort((a, b) => KINDS.indexOf(a.triplet.kind) - KINDS.indexOf(b.triplet.kind) || b.times - a.times);

  const most = found.reduce((high, count) => Math.max(high, count.times), 1);
  byId("triplet-count").textContent = number(found.length);
  byId("video-count").textContent = typed ? `${number(videos.length)} of ${number(data.videos.length)}` : number(videos.length);
  showPaged(byId("triplets"), found, 30, (count) => tripletRow(count, most), "No triplet matches.");
  showPaged(byId("videos"), videos, 48, (hit) => card(hit, accepts), "No video matches.");
}

showTotals();
showFailures();
update();
