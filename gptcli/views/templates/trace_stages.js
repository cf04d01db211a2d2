// The numbers of each stage of the forward pass, and how an opened stage shows them.

const UNFILTERED = {temperature: 1, top_k: 0, top_p: 1};
const PAIRS = ["attn.attn_scores", "attn.pattern"];  // [head, query, key]; the others start with the token
const OUTPUTS = ["logits", "probabilities"];

const quoted = token => `“\u2068${token}\u2069”`;  // isolates right-to-left text
// A layer with no rotary positions has no rot_q or rot_k: q and k pass through as they are.
const fullName = (stage, layer) =>
  [stage, stage.replace("rot_", "")].map(name => `blocks.${layer}.${name}`).find(name => name in data.arrays) ?? stage;
const isMaskedAt = (key, {token, layer}) => data.causal && (key > token || key <= token - (data.windows[layer] || Infinity));
const arrayOf = remembering(100, name => unpack(data.arrays[name]));
const signed = (value, decimals) => value.toFixed(decimals).replace("-", "−");
const chance = share => share > 0 && share < 0.0005 ? "<0.1%" : percent(share);

/** Every logit after this token, largest first. */
const logitsAfter = remembering(20, async token => {
  let logit = data.logits[token].largest;
  return (await unpack(data.logits[token].drops)).map(drop => logit -= drop);
});

/** A stage in one layer and head, as {width, decimals, rowOf(token)}. */
async function matrixOf(stage, {layer, head}) {
  const name = fullName(stage, layer);
  const {shape, decimals} = data.arrays[name];
  const values = await arrayOf(name);
  const width = shape.at(-1);
  let startOf = token => token * width;
  if (PAIRS.includes(stage)) {
    startOf = token => (head * width + token) * width;
  } else if (shape.length === 3) {
    const own = Math.floor(head / (data.heads / shape[1]));  // heads may share keys and values
    startOf = token => (token * shape[1] + own) * width;
  }
  return {width, decimals, rowOf: token => values.subarray(startOf(token), startOf(token) + width)};
}

/** The end of a scale. A few activations are huge, and would leave the others blank. */
function typicalSize(values) {
  const sizes = Float64Array.from(values, Math.abs).sort();
  return sizes[Math.floor(0.97 * (sizes.length - 1))] || sizes.at(-1) || 1;
}

/** What to show when a stage is opened, as a list of elements. */
async function numbersOf(stage, now) {
  if (stage === "ids") return [tokenTable(now)];
  if (OUTPUTS.includes(stage)) return [await logitTable(now)];
  if (PAIRS.includes(stage)) return [await attentionTable(now)];
  const {rowOf, decimals} = await matrixOf(stage, now);
  const guess = stage === "resid_post" && data.lens.length ? [lensNote(now)] : [];
  return [...guess, vectorGrid(rowOf(now.token), decimals)];
}

function vectorGrid(vector, decimals) {
  const across = matchMedia("(max-width: 699.9px)").matches ? 4 : 8;  // as in trace.css
  const size = typicalSize(vector);
  const grid = make("div", {className: "vector"});
  vector.forEach((value, index) => {
    if (index % across === 0) grid.append(make("span", {className: "index"}, index));
    grid.append(shade(make("span", {className: "shaded"}, signed(value, decimals)), value / size));
  });
  return grid;
}

function lensNote({layer, token}) {
  const [guess, probability] = data.lens[layer][token];
  const text = `If the model stopped here, it would predict ${quoted(guess)} (${percent(probability)}).`;
  return make("p", {className: "quiet"}, text);
}

const tokenRow = (index, chosen, ...cells) =>
  make("tr", {className: index === chosen ? "chosen" : ""}, numberCell(index), cell(data.tokens[index]), ...cells);

function tokenTable({token}) {
  const rows = data.ids.map((id, index) => tokenRow(index, token, numberCell(id), barCell(0)));
  return table([">position", "token", ">id", ""], rows);
}

async function attentionTable(now) {
  const [scores, weights] = await Promise.all(PAIRS.map(stage => matrixOf(stage, now)));
  const rows = data.tokens.map((_, key) => {
    const [score, weight] = [scores, weights].map(matrix => matrix.rowOf(now.token)[key]);
    const isMasked = isMaskedAt(key, now);
    const shown = isMasked ? "masked" : signed(score, scores.decimals);
    const row = tokenRow(key, now.token, numberCell(shown), numberCell(percent(weight)), barCell(weight));
    row.classList.toggle("removed", isMasked);
    return row;
  });
  return table([">position", "token", ">score", ">weight", ""], rows);
}

async function logitTable({token}) {
  const logits = await logitsAfter(token);
  const {probabilities} = distribution(logits, UNFILTERED);
  const rows = data.likeliest[token].map((label, rank) => [
    numberCell(rank + 1), cell(label), numberCell(signed(logits[rank], 2)),
    numberCell(chance(probabilities[rank])), barCell(probabilities[rank]),
  ]);
  return table([">rank", "token", ">logit", ">probability", ""], rows);
}
