// Reading the arrays that views/packing.py wrote.

async function unpack({shape, decimals, data: text}) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = letters.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());

  const values = new Float64Array(shape.reduce((size, side) => size * side));
  const steps = 10 ** decimals;
  for (let i = 0; i < values.length; i++) {
    let folded = 0;
    for (let at = i, shift = 0; at < planes.length; at += values.length, shift += 8) {
      folded |= planes[at] << shift;
    }
    values[i] = ((folded >>> 1) ^ -(folded & 1)) / steps;
  }
  return values;
}

/** `compute`, remembering its answers for the last few keys. */
function remembering(most, compute) {
  const answers = new Map();
  return key => {
    if (!answers.has(key)) answers.set(key, compute(key));
    if (answers.size > most) answers.delete(answers.keys().next().value);
    return answers.get(key);
  };
}
