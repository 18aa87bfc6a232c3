// The live page. Text from the job is only ever set as text, never as markup.

const cards = new Map();
const pause = milliseconds => new Promise(resolve => setTimeout(resolve, milliseconds));
const find = selector => document.querySelector(selector);

// The token goes in a header and not in a cookie, so that no other site can have it sent.
async function ask(path, body) {
  const headers = {};
  if (sessionStorage.token) headers.authorization = `Bearer ${sessionStorage.token}`;
  if (body) headers["content-type"] = "application/json";
  const method = body ? "POST" : "GET";
  const reply = await fetch(path, { method, headers, body: JSON.stringify(body), signal: AbortSignal.timeout(15000) });
  if (!reply.ok) throw Object.assign(new Error((await reply.json()).error), { status: reply.status });
  return reply;
}

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function figure(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  made.append(text);
  return made;
}

// A line with an arrow that points in, or a zone, in a box of this size.
function figuresOf({ form, name, points }, { width, height }) {
  const places = points.map(([x, y]) => [x * width, y * height]);
  const segment = ([x1, y1], [x2, y2]) => figure("line", { x1, y1, x2, y2 });
  const made = places.map(([cx, cy]) => figure("circle", { cx, cy, r: 4 }));
  const [x, y] = [0, 1].map(axis => places.reduce((sum, place) => sum + place[axis], 0) / places.length);
  if (places.length < 2) return made;
  if (form === "zone") return [figure("polygon", { points: places.join(" ") }), ...made, figure("text", { x, y }, name)];
  const [from, to] = places;
  const angle = Math.atan2(to[1] - from[1], to[0] - from[0]);
  const near = (along, inwards) => [
    x + along * Math.cos(angle) - inwards * Math.sin(angle),
    y + along * Math.sin(angle) + inwards * Math.cos(angle),
  ];
  const within = (at, side, margin) => Math.max(margin, Math.min(at, side - margin));
  const label = ([x, y], text) => figure("text", { x: within(x, width, 30), y: within(y, height, 10) }, text);
  const arrow = [near(0, 0), near(-7, 17), near(7, 17)].map(start => segment(start, near(0, 26)));
  return [segment(from, to), ...arrow, ...made, label(near(0, 40), "in"), label(near(0, -20), name)];
}

function describe(form, totals = { in: 0, out: 0, enter: 0, exit: 0 }) {
  if (form === "line") return `${totals.in} in, ${totals.out} out`;
  const stay = totals.exit ? `, ${(totals.dwell / totals.exit).toFixed(1)} s on average` : "";
  return `${totals.enter} entered, ${totals.exit} left${stay}`;
}

// One source: its picture, its counts, and the line or zone that is being drawn on it.
class Card {
  constructor(source) {
    this.root = find("#source").content.firstElementChild.cloneNode(true);
    this.source = source;
    this.editor = this.part(".editor");
    this.part("h2").textContent = source.title;
    find("#sources").append(this.root);
    new IntersectionObserver(entries => (this.isInView = entries.at(-1).isIntersecting)).observe(this.part(".view"));
    new ResizeObserver(() => this.draw()).observe(this.part(".view"));

    for (const form of ["line", "zone"]) this.part(`.tools [name=${form}]`).onclick = () => this.edit({ form, points: [] });
    const sketch = this.part(".sketch");
    sketch.onpointerdown = event => this.place(event);
    // A line may also be dragged.
    sketch.onpointerup = event => this.sketch?.form === "line" && this.sketch.points.length === 1 && this.place(event);
    this.editor.elements.cancel.onclick = () => this.edit(null);
    this.editor.elements.flip.onclick = () => (this.sketch.points.reverse(), this.draw());
    this.editor.onsubmit = event => (event.preventDefault(), this.save());
  }

  part(selector) {
    return this.root.querySelector(selector);
  }

  update(source, classes) {
    this.source = source;
    const state =
      source.silence === null ? "Waiting for the first frame"
      : source.silence > 3 ? `No frame for ${Math.round(source.silence)} s`
      : `${source.rate.toFixed(1)} frames a second, ${source.objects} in view`;
    this.part(".figures").textContent = `${state}, ${source.dropped} dropped`;
    this.root.classList.toggle("silent", source.silence > 3);
    this.part(".tools").hidden = !classes || Boolean(this.sketch);
    const choices = this.editor.elements.class;
    if (choices.length === 1) choices.append(...(classes ?? []).map(name => new Option(name, name)));
    // A row that was replaced between a press and its release would lose the click.
    const counts = JSON.stringify(source.rules);
    if (counts === this.counts) return;
    this.counts = counts;
    this.part("table").hidden = !source.rules.length;
    this.part("tbody").replaceChildren(...source.rules.flatMap(rule => this.rowsOf(rule)));
    this.draw();
  }

  rowsOf(rule) {
    const classes = Object.keys(rule.total);
    const remove = element("button", "Remove");
    const question = `Remove ${rule.name}${rule.source ? "" : " from every source"}? Its counts stay with that name.`;
    remove.onclick = () => confirm(question) && this.change({ remove: { name: rule.name, source: this.source.title } });
    const title = rule.form === "zone" ? `${rule.name} (${rule.inside} inside)` : rule.name;
    return (classes.length ? classes : [rule.classes.join(", ")]).map((name, index) => {
      const counts = [rule.today, rule.total].map(all => describe(rule.form, new Map(Object.entries(all)).get(name)));
      return element("tr", ...[index ? "" : title, name, ...counts, index ? "" : remove].map(cell => element("td", cell)));
    });
  }

  draw() {
    const box = this.part(".view").getBoundingClientRect();
    this.part(".rules").replaceChildren(...this.source.rules.flatMap(rule => figuresOf(rule, box)));
    this.part(".sketch").replaceChildren(...(this.sketch ? figuresOf(this.sketch, box) : []));
    this.editor.elements.save.disabled = !(this.sketch?.points.length >= (this.sketch?.form === "line" ? 2 : 3));
  }

  edit(sketch) {
    this.sketch = sketch;
    this.editor.reset();
    this.editor.hidden = !sketch;
    this.editor.elements.flip.hidden = sketch?.form !== "line";
    this.part(".tools").hidden = Boolean(sketch);
    this.part(".problem").textContent = "";
    this.part(".hint").textContent =
      sketch?.form === "line" ? "Click the two ends of a line that the dots will cross. Its arrow points in." : "Click each corner of a zone that the dots will enter.";
    this.root.classList.toggle("drawing", Boolean(sketch));
    this.draw();
  }

  place({ clientX, clientY }) {
    if (!this.sketch || this.part("img").hidden) return;
    const { left, top, width, height } = this.part(".view").getBoundingClientRect();
    // A click near an edge means that edge, where the boxes of objects that are cut off stand.
    const share = (at, side) => (at < 8 ? 0 : at > side - 8 ? 1 : Number((at / side).toFixed(4)));
    const [x, y] = [share(clientX - left, width), share(clientY - top, height)];
    const { form, points } = this.sketch;
    if (form === "line" && points.length === 2) points.length = 0;
    if (!points.some(([a, b]) => Math.hypot((a - x) * width, (b - y) * height) < 8)) points.push([x, y]);
    this.draw();
  }

  async save() {
    const { name, anchor, class: chosen } = this.editor.elements;
    const classes = chosen.value ? [chosen.value] : [];
    const add = { ...this.sketch, name: name.value.trim(), source: this.source.title, classes, anchor: anchor.value };
    if (await this.change({ add })) this.edit(null);
  }

  async change(body) {
    const problem = await ask("rules", body).then(() => "", error => `Not saved: ${error.message}`);
    this.part(".problem").textContent = problem;
    await refresh();
    return !problem;
  }

  async nextPicture() {
    const reply = await ask(`picture/${this.source.index}`);
    if (reply.status !== 200) return pause(200);
    const image = this.part("img");
    const old = image.src;
    image.src = URL.createObjectURL(await reply.blob());
    await image.decode().finally(() => URL.revokeObjectURL(old));
    image.hidden = false;
  }
}

function rowOf(event) {
  const did = { in: "went in at", out: "went out at", enter: "entered", exit: "left" }[event.event];
  const when = event.time ? event.time.slice(0, 19).replace("T", " ") : `${event.seconds.toFixed(1)} s`;
  const stay = event.dwell === undefined ? "" : ` after ${event.dwell.toFixed(1)} s`;
  const row = element("li", element("time", when), `${event.class} #${event.object} ${did} ${event.name}${stay}`);
  if (cards.size > 1) row.append(element("small", event.source));
  return row;
}

function show({ sources, classes, events, destinations }) {
  const keyOf = source => `${source.index} ${source.title}`;
  for (const [key, card] of cards) {
    if (!sources.some(source => keyOf(source) === key)) card.root.remove(), cards.delete(key);
  }
  for (const source of sources) {
    if (!cards.has(keyOf(source))) cards.set(keyOf(source), new Card(source));
    cards.get(keyOf(source)).update(source, classes);
  }
  find("aside").hidden = !classes;
  find("#events").replaceChildren(...events.slice(0, 20).map(rowOf));
  const failures = destinations.filter(it => it.failure).map(it => `${it.unsent} events wait for ${it.kind}: ${it.failure}.`);
  if (!sources.length) return "Waiting for the model and the sources.";
  return classes ? failures.join(" ") : "To count, run track with --zones FILE.";
}

async function refresh() {
  try {
    find("#notice").textContent = show(await (await ask("status")).json());
    find("#login").hidden = true;
  } catch (error) {
    const needsToken = error.status === 401;
    find("#login").hidden = !needsToken;
    find("#notice").textContent =
      needsToken ? (sessionStorage.token ? "That token is wrong." : "") : "yolo-infer does not answer. Trying again.";
  }
}

// A browser opens only six connections to a host, so four loops share out the pictures that are in view.
async function fetchPictures() {
  for (;;) {
    const waiting = [...cards.values()].filter(card => card.isInView && !card.isBusy && card.source.silence !== null);
    const [card] = waiting.sort((a, b) => (a.fetched ?? 0) - (b.fetched ?? 0));
    if (!card || document.hidden) {
      await pause(100);
      continue;
    }
    card.isBusy = true;
    await card.nextPicture().catch(() => pause(1000));
    Object.assign(card, { isBusy: false, fetched: performance.now() });
  }
}

find("#login").onsubmit = event => {
  event.preventDefault();
  sessionStorage.token = event.target.elements.token.value.replace(/[^!-~]/g, "");
  refresh();
};
for (let loop = 0; loop < 4; ++loop) fetchPictures();
for (;; await pause(500)) if (!document.hidden) await refresh();
