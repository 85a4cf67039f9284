// One clock for the page: the video's if it plays, and otherwise the page's own.
"use strict";

class Player {
  constructor(onTime) {
    this.onTime = onTime;
    this.time = 0;
    this.playing = false;
    this.video = null;
    byId("scrubber").max = data.duration;
    byId("scrubber").addEventListener("input", (event) => this.seek(event.target.valueAsNumber));
    for (const id of ["play", "stage"]) byId(id).addEventListener("click", () => this.play(!this.playing));
    document.addEventListener("keydown", (event) => this.onKey(event));
    if (data.url) this.load(byId("video"));
    else this.showBoxesOnly();
  }

  load(video) {
    video.addEventListener("error", () => this.showBoxesOnly());
    video.addEventListener("ended", () => this.play(false));
    video.addEventListener("loadedmetadata", () => {
      // A browser may play the sound of a file whose picture it cannot decode.
      if (!video.videoWidth) return this.showBoxesOnly();
      this.video = video;
      video.hidden = false;
      byId("sound").hidden = data.silent;
      this.seek(this.time);
      this.play(this.playing);
    });
    byId("sound").addEventListener("click", (event) => {
      video.muted = !video.muted;
      event.target.setAttribute("aria-pressed", !video.muted);
    });
    video.src = data.url;
  }

  showBoxesOnly() {
    this.video = null;
    byId("video").hidden = byId("sound").hidden = true;
    byId("note").hidden = false;
    byId("note").textContent = `${data.note} Only the boxes are shown.`;
  }

  onKey(event) {
    if (event.target.type === "search" || event.target.id === "threshold") return;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const step = { ArrowLeft: -1, ArrowRight: 1, ",": -1 / data.fps, ".": 1 / data.fps }[event.key];
    if (step) this.seek(this.time + step);
    else if (event.key === " " && !event.target.matches("button:focus-visible")) this.play(!this.playing);
    else return;
    event.preventDefault();
  }

  get lastFrameTime() {
    return Math.max(0, data.duration - 0.5 / data.fps);
  }

  seek(time) {
    this.show(time);
    // A little past a frame's time, or rounding may show the frame before it.
    if (this.video) this.video.currentTime = this.time + 0.001;
  }

  play(playing) {
    this.playing = playing;
    byId("play").setAttribute("aria-label", playing ? "Pause" : "Play");
    cancelAnimationFrame(this.request);
    if (!playing) return this.video?.pause();
    if (this.time >= this.lastFrameTime - 0.5 / data.fps) this.seek(0);
    this.video?.play().catch(() => {}); // a pause that comes first rejects it
    let last = performance.now();
    const tick = () => {
      const now = performance.now();
      this.show(this.video ? this.video.currentTime : this.time + (now - last) / 1000);
      last = now;
      if (this.time >= this.lastFrameTime) this.play(false);
      else this.request = requestAnimationFrame(tick);
    };
    this.request = requestAnimationFrame(tick);
  }

  show(time) {
    this.time = clamp(time, 0, this.lastFrameTime);
    byId("scrubber").value = this.time;
    byId("clock").textContent = `${formatTime(this.time)} / ${formatTime(data.duration)}`;
    this.onTime(this.time);
  }
}
