// The attention page: choose a head, zoom into it, and pin a token to shade the text by it.

const {tokens, layers, heads} = data;
const count = tokens.length;
const FULL_SHADES = [1, 0.5, 0.2, 0.1, 0.02];
const MOST_ZOOM = Math.max(count / 4, 1);

/** Where a query's sliding window starts. In a mean of layers, the widest counts. */
function firstKey(query) {
  const {layer} = state.now;
  const shown = layer === "all" ? data.firstKeys : [data.firstKeys[layers.indexOf(layer)]];
  return Math.min(...shown.map(firstKeys => firstKeys[query] ?? 0));
}

const isMasked = (query, key) => data.causal && (key > query || key < firstKey(query));
const whyMasked = (query, key) => key > query ? "it comes later" : "it is outside the window";
const named = index => `${index + data.first} “\u2068${tokens[index]}\u2069”`;  // isolates right-to-left text
const withMean = numbers => numbers.length > 1 ? ["all", ...numbers] : numbers;

/** The mean of the heads that a key such as "3 all" names: [query × key]. */
const patternOf = remembering(8, async key => {
  const [inLayers, inHeads] = key.split(" ").map((choice, axis) => {
    const numbers = [layers, heads][axis];
    return choice === "all" ? [...numbers.keys()] : [numbers.indexOf(Number(choice))];
  });
  const slots = inLayers.flatMap(layer => inHeads.map(head => layer * heads.length + head));
  if (slots.length === data.matrices.length) return unpack(data.mean);
  const mean = new Float64Array(count * count);
  for (const slot of slots) {
    const matrix = await unpack(data.matrices[slot]);
    for (let i = 0; i < mean.length; i++) mean[i] += matrix[i] / slots.length;
  }
  return mean;
});

function headName({layer, head}) {
  if (layer === "all") return head === "all" ? "Mean of all heads" : `Mean of each layer's head ${head}`;
  return head === "all" ? `Mean of layer ${layer}` : `Head ${layer}.${head}`;
}

// Thumbnails

const thumbnails = await unpack(data.thumbnails);
const headButtons = [];

function headButton(layer, head, className, ...inside) {
  const title = headName({layer, head});
  const onclick = () => state.go({layer, head});
  const button = make("button", {className, title, ariaLabel: title, onclick, tabIndex: -1}, ...inside);
  headButtons.push({layer, head, button});
  return button;
}

function buildThumbnails() {
  const side = data.thumbnails.shape[1];
  const [anyLayer, anyHead] = [layers, heads].map(numbers => withMean(numbers)[0]);
  const mean = (layer, head, label) => headButton(layer, head, "mean", label);
  const levelsOf = slot => (q, k) => Math.sqrt(thumbnails[(slot * side + q) * side + k]);
  const picture = slot => shadedPixels(side, side, levelsOf(slot), Math.max(240 / heads.length, 20), VIVID);
  headButtons.length = 0;
  byId("thumbnails").style.setProperty("--heads", heads.length);
  byId("thumbnails").replaceChildren(
    mean(anyLayer, anyHead, "all"),
    ...heads.map(head => mean(anyLayer, head, head)),
    ...layers.flatMap((layer, row) => [
      mean(layer, anyHead, layer),
      ...heads.map((head, place) => headButton(layer, head, "thumbnail", picture(row * heads.length + place))),
    ]),
  );
}

// Drawing. In the address, `token` is a position as the page shows it, and an index is from 0.

let pointed = null;  // {query, key} under the mouse; either may be missing
let lastPinned = null;
let hasDrawn = false;
const roleIn = now => now.direction === "from" ? "query" : "key";  // of the chosen token
const pinnedIn = now => now.token === null ? null : now.token - data.first;

function windowOf({zoom, row, column}) {
  const span = count / zoom;
  return {span, row: Math.min(row, count - span), column: Math.min(column, count - span)};
}

async function draw(now) {
  const pattern = await patternOf(`${now.layer} ${now.head}`);
  const weightAt = (query, key) => pattern[query * count + key];
  const levelOf = weight => Math.sqrt(Math.min(weight / now.full, 1));
  const pinned = pinnedIn(now);
  const chosen = pinned ?? pointed?.[roleIn(now)] ?? null;
  const scene = {weightAt, levelOf, firstKey, chosen, direction: now.direction, ...windowOf(now)};

  for (const name of SELECTS) byId(name).value = now[name];
  for (const {layer, head, button} of headButtons) {
    button.ariaPressed = layer === now.layer && head === now.head;
  }
  byId("shown").textContent = headName(now);
  byId("matrix").classList.toggle("zoomed", now.zoom > 1);
  (now.view === "matrix" ? drawMatrix : drawLines)(byId("matrix"), scene);
  drawLegend(byId("legend"), now.full, levelOf);
  drawText(scene, chosen ?? (now.direction === "from" ? count - 1 : 0), pinned !== null);
  drawReadout(weightAt);
  if (pinned !== lastPinned || !hasDrawn) reveal(buttons[pinned ?? lastPinned ?? count - 1], byId("text"));
  [lastPinned, hasDrawn] = [pinned, true];
}

function drawText({weightAt, levelOf, direction}, chosen, isPinned) {
  const pairWith = other => direction === "from" ? [chosen, other] : [other, chosen];
  const weights = range(count).map(other => weightAt(...pairWith(other)));
  const attended = range(count).filter(other => weights[other] > 0);
  buttons.forEach((button, other) => {
    const masked = isMasked(...pairWith(other));
    shade(button, levelOf(weights[other])).classList.toggle("masked", masked);
    button.title = `${other + data.first}: ${masked ? "masked" : percent(weights[other])}`;
  });
  markToken(buttons, chosen, isPinned);
  byId("focus").textContent = named(chosen) + (isPinned ? ", pinned" : "");
  const strongest = attended.sort((a, b) => weights[b] - weights[a]).slice(0, 5);
  byId("strongest").replaceChildren(table(
    [">position", data.unit, ">weight", ""],
    strongest.map(i => [
      numberCell(i + data.first), cell(tokens[i]), numberCell(percent(weights[i])), barCell(weights[i]),
    ]),
  ));
}

function drawReadout(weightAt) {
  const {query, key} = pointed ?? {};
  byId("readout").textContent = query === undefined || key === undefined ? "" :
    `${named(query)} → ${named(key)}: ` +
    (isMasked(query, key) ? `masked, because ${whyMasked(query, key)}` : percent(weightAt(query, key)));
}

// Changing the state

function placeAt({x, y}) {
  const {span, row, column} = windowOf(state.now);
  const {left, top, side, cell} = matrixBox(byId("matrix"), span);
  const indexAt = (distance, start) =>
    distance >= 0 && distance < side ? Math.min(Math.floor(start + distance / cell), count - 1) : undefined;
  if (state.now.view === "matrix") return {query: indexAt(y - top, row), key: indexAt(x - left, column)};
  return x < byId("matrix").clientWidth / 2 ? {query: indexAt(y - top, row)} : {key: indexAt(y - top, column)};
}

function point(place) {
  if (JSON.stringify(place) === JSON.stringify(pointed)) return;
  pointed = place;
  state.redraw();
}

function moveWindow(zoom, row, column) {
  const inside = start => clamp(start, 0, count - count / zoom).toFixed(2);
  return {zoom: zoom.toFixed(3), row: inside(row), column: inside(column)};
}

/** The place that is `across` and `down` the window, as shares of it, stays where it is. */
function zoomBy(factor, across, down) {
  const {span, row, column} = windowOf(state.now);
  const zoom = clamp(state.now.zoom * factor, 1, MOST_ZOOM);
  const shrinkage = span - count / zoom;
  state.adjust(moveWindow(zoom, row + down * shrinkage, column + across * shrinkage));
}

function zoomOnPin(factor) {
  const {span, row, column} = windowOf(state.now);
  const pinned = pinnedIn(state.now);
  const share = start => pinned === null ? 0.5 : clamp((pinned + 0.5 - start) / span, 0, 1);
  zoomBy(factor, share(column), share(row));
}

/** The window follows, if the token is outside it. */
function pinning(index) {
  const {span, row, column} = windowOf(state.now);
  const start = state.now.direction === "from" ? row : column;
  const shift = index < start || index + 1 > start + span ? index + 0.5 - span / 2 - start : 0;
  return {token: index + data.first, ...moveWindow(state.now.zoom, row + shift, column + shift)};
}

const togglePin = index => state.go(index === pinnedIn(state.now) ? {token: null} : pinning(index));
const stepPin = step => {
  const pinned = pinnedIn(state.now);
  state.adjust(pinning(pinned === null ? (step > 0 ? 0 : count - 1) : clamp(pinned + step, 0, count - 1)));
};

// Putting it together

const SELECTS = ["layer", "head", "view", "direction", "full"];
for (const [name, numbers] of [["layer", layers], ["head", heads]]) {
  byId(name).append(...withMean(numbers).map(n => new Option(n === "all" ? "mean" : n, n)));
}
byId("full").append(...FULL_SHADES.map(weight => new Option(`${100 * weight}%`, weight)));
byId("text").classList.toggle("long", count > 60);
const buttons = tokenButtons(byId("text"), tokens, togglePin);
buttons.forEach((button, index) => {
  button.onpointerenter = event => event.pointerType === "mouse" && point({[roleIn(state.now)]: index});
});
byId("text").onpointerleave = () => point(null);
buildThumbnails();
addEventListener("repaint", buildThumbnails);

const state = new State({
  layer: oneOf(withMean(layers)),
  head: oneOf(withMean(heads)),
  token: between(data.first, data.first + count - 1, null, true),
  direction: oneOf(["from", "to"]),
  view: oneOf(["matrix", "lines"]),
  full: oneOf(FULL_SHADES, data.fullShade),
  zoom: between(1, MOST_ZOOM, 1),
  row: between(0, count, 0),
  column: between(0, count, 0),
}, draw);
state.bind(...SELECTS);

onGestures(byId("matrix"), {
  point: place => point(place && placeAt(place)),
  tap: place => {
    const {query, key} = pointed = placeAt(place);
    if (query !== undefined) state.go({token: query + data.first, direction: "from"});
    else if (key !== undefined) state.go({token: key + data.first, direction: "to"});
  },
  drag: (right, down) => {
    const {span, row, column} = windowOf(state.now);
    const {cell} = matrixBox(byId("matrix"), span);
    const sideways = state.now.view === "matrix" ? right : down;
    state.adjust(moveWindow(state.now.zoom, row - down / cell, column - sideways / cell));
  },
  zoom: (factor, {x, y}) => {
    const {left, top, side} = matrixBox(byId("matrix"), windowOf(state.now).span);
    const [across, down] = [x - left, y - top].map(distance => clamp(distance / side, 0, 1));
    zoomBy(factor, state.now.view === "matrix" ? across : down, down);
  },
});
byId("zoom-in").onclick = () => zoomOnPin(2);
byId("zoom-out").onclick = () => zoomOnPin(1 / 2);
byId("reset").onclick = () => state.go({zoom: 1, row: 0, column: 0, token: null});
onKeys({
  ArrowLeft: () => stepPin(-1),
  ArrowRight: () => stepPin(1),
  Escape: () => state.go({token: null}),
  "+": () => zoomOnPin(2),
  "=": () => zoomOnPin(2),
  "-": () => zoomOnPin(1 / 2),
});
