// The word map: two principal axes that can be moved and zoomed, or three that can be turned.

const {points, clusters} = data;
const canvas = byId("map");
const clusterButtons = [...byId("clusters").querySelectorAll("button")];
const MARGINS = {left: 62, top: 6, right: 14, bottom: 42};

// Each of the first two axes has a middle and a length, with room for the outermost labels.
const extents = [0, 1].map(axis => {
  const values = points.map(point => point.at[axis]);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  return {middle: (low + high) / 2, length: 1.2 * (high - low) || 1};
});
const reach = Math.max(...points.map(point => Math.hypot(...point.at))) || 1;

let pointed = null;  // the word under the mouse or the last tap, which always gets its label
let placed = [];     // the points in view, with their pixels

function plotBox() {
  const height = isFramed ? 480 : clamp(innerHeight - 220, 360, canvas.clientWidth * 1.2);
  const box = {...MARGINS, right: canvas.clientWidth - MARGINS.right, bottom: height - MARGINS.bottom};
  return {...box, width: box.right - box.left, height: box.bottom - box.top};
}

/** Pixels for each unit of the first two axes. */
const flatScales = (zoom, box) => [box.width, box.height].map((side, axis) => zoom * side / extents[axis].length);

function pixelsOf([x, y, z], now, box) {
  const [middleX, middleY] = [box.left + box.width / 2, box.top + box.height / 2];
  if (now.view === "flat") {
    const [across, up] = flatScales(now.zoom, box);
    return [middleX + (x - extents[0].middle - now.x) * across, middleY - (y - extents[1].middle - now.y) * up];
  }
  const turned = (a, b, angle) => [a * Math.cos(angle) + b * Math.sin(angle), b * Math.cos(angle) - a * Math.sin(angle)];
  [x, z] = turned(x, z, now.yaw);
  [y, z] = turned(y, z, -now.pitch);
  const scale = now.zoom * 0.46 * Math.min(box.width, box.height) / reach / (1 - z / reach / 6);
  return [middleX + x * scale, middleY - y * scale];
}

function drawFlatAxes(pen, now, box) {
  const [xTicks, yTicks] = [now.x, now.y].map((shift, axis) => {
    const [middle, half] = [extents[axis].middle + shift, extents[axis].length / now.zoom / 2];
    return roundTicks(middle - half, middle + half, [box.width / 70, box.height / 45][axis]);
  });
  const spelled = tick => String(tick).replace("-", "−");
  for (const tick of xTicks) {
    const [x] = pixelsOf([tick, 0, 0], now, box);
    stroke(pen, [x, box.top], [x, box.bottom + 4]);
    write(pen, spelled(tick), x, box.bottom + 14, {align: "center"});
  }
  for (const tick of yTicks) {
    const [, y] = pixelsOf([0, tick, 0], now, box);
    stroke(pen, [box.left - 4, y], [box.right, y]);
    write(pen, spelled(tick), box.left - 7, y, {align: "right"});
  }
  write(pen, data.axes[0], box.left + box.width / 2, box.bottom + 33, {align: "center"});
  write(pen, data.axes[1], 8, box.top + box.height / 2, {align: "center", turn: -90});
}

/** Returns the boxes that the names of the axes take. */
function drawDeepAxes(pen, now, box) {
  write(pen, "Each axis is named at its positive end.", box.left + box.width / 2, box.bottom + 14, {align: "center"});
  pen.strokeStyle = cssValue("quiet");
  return data.axes.map((name, axis) => {
    const ends = [-1, 1].map(sign =>
      pixelsOf(range(3).map(each => each === axis ? sign * reach : 0), {...now, zoom: 1}, box));
    const width = pen.measureText(name).width;
    const [x, y] = [clamp(ends[1][0], box.left, box.right - width), clamp(ends[1][1] - 9, box.top + 9, box.bottom - 9)];
    stroke(pen, ...ends);
    write(pen, name, x, y);
    return {left: x, top: y - 8, right: x + width, bottom: y + 8};
  });
}

/** Each label takes the nearest free place. Returns how many found none. */
function drawLabels(pen, wanted, box, taken) {
  const overlaps = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const isInside = a => a.left > box.left && a.right < box.right && a.top > box.top && a.bottom < box.bottom;
  let crowded = 0;
  for (const {word, x, y, colour} of wanted) {
    const width = Math.min(pen.measureText(word).width, 180);
    const places = [0, -13, 13, -26, 26, -40, 40].flatMap(shift => [x + 9, x - 9 - width]
      .map(left => ({left, top: y + shift - 8, right: left + width, bottom: y + shift + 8})));
    const place = places.find(each => isInside(each) && !taken.some(other => overlaps(each, other)));
    if (!place) {
      crowded++;
      continue;
    }
    taken.push(place);
    pen.strokeStyle = colour;
    if (Math.abs(place.top + 8 - y) > 14) stroke(pen, [x, y], [place.left > x ? place.left : place.right, place.top + 8]);
    write(pen, word, place.left, place.top + 8, {room: 181});
  }
  return crowded;
}

function draw(now) {
  const box = plotBox();
  const pen = penFor(canvas, box.bottom + MARGINS.bottom);
  const colours = clusterButtons.map(button => getComputedStyle(button.querySelector("path")).fill);
  const isLit = point => now.cluster === null || point.cluster === now.cluster;
  byId("view").value = now.view;
  clusterButtons.forEach((button, index) => button.ariaPressed = index === now.cluster);

  pen.fillStyle = cssValue("quiet");
  pen.strokeStyle = cssValue("rule");
  pen.strokeRect(box.left, box.top, box.width, box.height);
  const taken = now.view === "deep" ? drawDeepAxes(pen, now, box) : [];
  if (now.view === "flat") drawFlatAxes(pen, now, box);
  placed = points
    .map(point => {
      const [x, y] = pixelsOf(point.at, now, box);
      return {...point, x, y, colour: colours[point.cluster]};
    })
    .filter(({x, y}) => x >= box.left && x <= box.right && y >= box.top && y <= box.bottom);
  for (const point of placed) {
    pen.save();
    pen.translate(point.x, point.y);
    pen.globalAlpha = isLit(point) ? 1 : 0.2;
    pen.fillStyle = point.colour;
    pen.fill(new Path2D(clusters[point.cluster].outline));
    pen.restore();
    if (isLit(point)) taken.push({left: point.x - 5, top: point.y - 5, right: point.x + 5, bottom: point.y + 5});
  }

  pen.font = `15px ${cssValue("font")}`;
  pen.fillStyle = cssValue("ink");
  const crowded = drawLabels(pen, placed.filter(isLit), box, taken);
  const chosen = placed.find(point => point.word === pointed);
  if (chosen) {
    pen.strokeStyle = cssValue("ink");
    pen.strokeRect(chosen.x - 9, chosen.y - 9, 18, 18);
  }
  byId("readout").textContent = chosen
    ? `“${chosen.word}” is at ${chosen.at.map(value => value.toFixed(3)).join(", ")}.`
    : `${placed.length} of ${points.length} words are in view.` +
      (crowded ? ` ${crowded} have no room for a label: zoom in, or point at one.` : "");
}

function pointAt(place) {
  const distance = point => Math.hypot(point.x - place.x, point.y - place.y);
  const near = place ? placed.filter(point => distance(point) < 20) : [];
  const word = near.sort((a, b) => distance(a) - distance(b))[0]?.word ?? null;
  if (word === pointed) return;
  pointed = word;
  state.redraw();
}

const rounded = change => Object.fromEntries(Object.entries(change).map(([name, x]) => [name, x.toFixed(4)]));

function drag(right, down) {
  const {view, zoom, x, y, yaw, pitch} = state.now;
  const [across, up] = flatScales(zoom, plotBox());
  state.adjust(rounded(view === "flat"
    ? {x: x - right / across, y: y + down / up}
    : {yaw: (yaw + right / 150) % (2 * Math.PI), pitch: pitch + down / 150}));
}

/** What is under `place` stays there. */
function zoomBy(factor, place) {
  const [box, {zoom: before, x, y}] = [plotBox(), state.now];
  const zoom = clamp(before * factor, 0.5, 100);
  const [across, up] = flatScales(before, box);
  const right = place ? place.x - box.left - box.width / 2 : 0;
  const down = place ? place.y - box.top - box.height / 2 : 0;
  const share = 1 - before / zoom;
  state.adjust(rounded({zoom, x: x + share * right / across, y: y - share * down / up}));
}

const state = new State({
  view: oneOf(["flat", "deep"]),
  cluster: oneOf([null, ...clusters.keys()]),
  zoom: between(0.5, 100, 1),
  x: between(-2, 2, 0),  // the vectors have length 1, so no word is further out
  y: between(-2, 2, 0),
  yaw: between(-7, 7, -0.5),
  pitch: between(-Math.PI / 2, Math.PI / 2, 0.3),
}, draw);
state.bind("view");

onGestures(canvas, {point: pointAt, tap: pointAt, drag, zoom: zoomBy});
clusterButtons.forEach((button, index) => {
  button.onclick = () => state.go({cluster: index === state.now.cluster ? null : index});
});
byId("zoom-in").onclick = () => zoomBy(1.5);
byId("zoom-out").onclick = () => zoomBy(1 / 1.5);
byId("reset").onclick = () => state.go({cluster: null, zoom: null, x: null, y: null, yaw: null, pitch: null});
onKeys({
  ArrowLeft: () => drag(30, 0),
  ArrowRight: () => drag(-30, 0),
  ArrowUp: () => drag(0, 30),
  ArrowDown: () => drag(0, -30),
  "+": () => zoomBy(1.5),
  "=": () => zoomBy(1.5),
  "-": () => zoomBy(1 / 1.5),
});
