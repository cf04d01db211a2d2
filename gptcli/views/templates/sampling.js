// From logits to the probabilities that a token is drawn from, as generation/sampling.py does it.

/**
 * `logits` is the whole vocabulary, largest first. Every filter keeps the likeliest tokens, so
 * the answer is a probability for each of the first few, and how many each filter left.
 */
function distribution(logits, {temperature, top_k, top_p}) {
  if (temperature === 0) return {probabilities: [1], kept: {greedy: 1}};
  const kept = {};
  if (top_k > 0 && top_k < logits.length) {
    logits = logits.slice(0, kept["top-k"] = top_k);
  }
  let probabilities = normalised(logits.map(logit => Math.exp((logit - logits[0]) / temperature)));
  if (top_p < 1) {
    let count = 1;
    for (let held = probabilities[0]; held < top_p && count < probabilities.length; count++) {
      held += probabilities[count];
    }
    probabilities = normalised(probabilities.slice(0, kept["top-p"] = count));
  }
  return {probabilities, kept};
}

function normalised(weights) {
  const total = weights.reduce((sum, weight) => sum + weight);
  return weights.map(weight => weight / total);
}
