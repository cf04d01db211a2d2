// The forward pass: choose a token, a layer and a head, open a stage, and move the sampling.

const count = data.tokens.length;
const cards = [...document.querySelectorAll("[data-stage]")];  // of both layouts
const stages = [...new Set(cards.map(card => card.dataset.stage))];
const SLIDERS = ["temperature", "top_k", "top_p"];
const CANDIDATES = 8;
const FIRST_OPENED = "attn.pattern";

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// The diagram

/** The two lines on a card that shows no matrix. */
async function linesOf(stage, {token}) {
  if (stage === "ids") return [data.tokens[token], String(data.ids[token])];
  const logits = await logitsAfter(token);
  const best = stage === "logits" ? signed(logits[0], 2) : percent(distribution(logits, UNFILTERED).probabilities[0]);
  return [data.likeliest[token][0], best];
}

async function pixelsOf(stage, now) {
  const {width, rowOf} = await matrixOf(stage, now);
  const columns = PAIRS.includes(stage) ? width : Math.min(width, data.columns);
  const rows = range(count).map(token => rowOf(token).subarray(0, columns));
  if (stage === "attn.pattern") return shadedPixels(count, columns, (q, k) => Math.sqrt(rows[q][k]), 28, VIVID);
  const size = typicalSize(rows.flatMap(row => [...row]));
  return shadedPixels(count, columns, (row, column) => rows[row][column] / size, 64);
}

async function drawCard(card, now) {
  const [stage, picture] = [card.dataset.stage, card.querySelector(".picture")];
  const [width, height] = [picture.dataset.width, picture.dataset.height].map(Number);
  if (stage === "ids" || OUTPUTS.includes(stage)) {
    const style = "font-size: 13px; text-anchor: middle; fill: var(--ink)";
    const lines = (await linesOf(stage, now))
      .map((line, row) => svg("text", {x: width / 2, y: height * (row + 0.5) / 2 + 4.5, style}, line));
    picture.replaceChildren(...lines);
    for (const line of lines) {
      const letters = [...line.textContent];
      while (line.getComputedTextLength() > width + 6 && letters.pop()) line.textContent = `${letters.join("")}…`;
    }
    return;
  }
  const href = (await pixelsOf(stage, now)).toDataURL();
  const tall = height / count;
  picture.replaceChildren(
    svg("image", {href, width, height, preserveAspectRatio: "none", style: "image-rendering: pixelated"}),
    svg("rect", {y: now.token * tall, width, height: tall, style: "fill: none; stroke: var(--ink)"}),
  );
}

// The pickers

async function drawPickers(now) {
  const weights = (await matrixOf("attn.pattern", now)).rowOf(now.token);
  buttons.forEach((button, key) => {
    const isMasked = isMaskedAt(key, now);
    shade(button, Math.sqrt(weights[key])).classList.toggle("masked", isMasked);
    button.title = `position ${key}: ${isMasked ? "masked" : `${percent(weights[key])} of the attention`}`;
  });
  markToken(buttons, now.token);
  reveal(buttons[now.token], byId("text"));
  [...byId("layer").options].forEach((option, layer) => {
    option.text = data.lens.length ? `${layer}, guessing ${quoted(data.lens[layer][now.token][0])}` : layer;
  });
  byId("layer").value = now.layer;
  byId("head").value = now.head;
  for (const [head, button] of headButtons.entries()) {
    button.replaceChildren(await pixelsOf("attn.pattern", {...now, head}));
    button.ariaPressed = head === now.head;
  }
}

// The opened stage, and the next token

async function drawOpened(now) {
  const stage = now.stage ?? FIRST_OPENED;
  const [title, story] = data.stories[stage];
  const name = fullName(stage, now.layer);
  const inHead = data.arrays[name]?.shape.length === 3 ? `, head ${now.head}` : "";
  byId("opened").classList.toggle("closed", now.stage === null);  // only a phone has no room for it
  byId("stage-title").textContent = title;
  byId("stage-name").textContent = `${name}${inHead}, at ${now.token} ${quoted(data.tokens[now.token])}`;
  byId("story").textContent = story;
  byId("numbers").replaceChildren(...await numbersOf(stage, now));
  for (const card of cards) card.ariaPressed = card.dataset.stage === stage;
}

async function drawNext(now) {
  for (const name of SLIDERS) {
    byId(name).value = now[name];
    byId(`${name}-value`).value = name !== "temperature" && now[name] === UNFILTERED[name] ? "off" : now[name];
  }
  const logits = await logitsAfter(now.token);
  const {probabilities, kept} = distribution(logits, now);
  const rows = data.likeliest[now.token].slice(0, CANDIDATES).map((label, rank) => {
    const removedBy = Object.keys(kept).find(filter => rank >= kept[filter]);
    return make(
      "tr", {className: removedBy ? "removed" : ""},
      cell(label), numberCell(signed(logits[rank], 2)),
      numberCell(removedBy ? `cut by ${removedBy}` : chance(probabilities[rank])),
      barCell((probabilities[rank] ?? 0) / Math.max(probabilities[0], 0.25)),
    );
  });
  const others = probabilities.slice(CANDIDATES);
  byId("next-title").textContent = `After ${quoted(data.tokens[now.token])}`;
  byId("candidates").replaceChildren(table(["next token", ">logit", ">probability", ""], rows));
  byId("rest").textContent = others.length
    ? `${others.length.toLocaleString("en")} other tokens share ${chance(others.reduce((a, b) => a + b))}.`
    : "No other token can be drawn.";
}

let drawnPass;  // a slider changes nothing but the table

async function draw(now) {
  const pass = JSON.stringify([now.token, now.layer, now.head, now.stage, theme(), innerWidth]);
  if (pass !== drawnPass) {
    const shown = cards.filter(card => card.ownerSVGElement.clientWidth);
    await Promise.all([drawPickers(now), drawOpened(now), ...shown.map(card => drawCard(card, now))]);
    drawnPass = pass;
  }
  if (data.logits.length) await drawNext(now);
}

// Putting it together

const buttons = tokenButtons(byId("text"), data.tokens, token => state.go({token}));
const headButtons = range(data.heads).map(head => make("button", {
  className: "thumbnail", title: `Head ${head}`, tabIndex: -1, onclick: () => state.go({head}),
}));
byId("heads").append(...headButtons);
byId("layer").append(...range(data.layers).map(layer => new Option(layer, layer)));
byId("head").append(...range(data.heads).map(head => new Option(head, head)));

const state = new State({
  token: between(0, count - 1, data.start.token, true),
  layer: between(0, data.layers - 1, data.start.layer, true),
  head: between(0, data.heads - 1, 0, true),
  stage: oneOf([null, ...stages]),
  temperature: between(0, 3, 1),
  top_k: between(0, 50, 0, true),
  top_p: between(0, 1, 1),
}, draw);
state.bind("layer", "head", ...SLIDERS);

for (const card of cards) {
  const stage = card.dataset.stage;
  Object.assign(card, {role: "button", tabIndex: 0, ariaLabel: data.stories[stage][0]});
  card.onclick = () => state.go({stage});
  card.onkeydown = event => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    state.go({stage});
  };
}
const step = (name, by) => () => state.adjust({[name]: state.now[name] + by});
byId("earlier").onclick = step("layer", -1);
byId("later").onclick = step("layer", 1);
const stepStage = by => () =>
  state.go({stage: stages.at((stages.indexOf(state.now.stage ?? FIRST_OPENED) + by) % stages.length)});
byId("back").onclick = stepStage(-1);
byId("forward").onclick = stepStage(1);
byId("close").onclick = () => state.go({stage: null});
onKeys({
  ArrowLeft: step("token", -1),
  ArrowRight: step("token", 1),
  ",": stepStage(-1),
  ".": stepStage(1),
  "[": step("layer", -1),
  "]": step("layer", 1),
  Escape: byId("close").onclick,
});
