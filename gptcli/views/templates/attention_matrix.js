// One attention pattern on a canvas, as a matrix or as lines, through a window that can zoom.
// A scene is {weightAt, levelOf, chosen, direction, row, column, span}: the window's first row and
// column, and how many it holds.

const LEAST_LABELLED = 13;  // pixels for each token; with fewer, the axes show positions

/** Where the cells are. Labels need wider margins than positions do. */
function matrixBox(canvas, span) {
  const room = Math.min(canvas.clientWidth - 6, isFramed ? 560 : Math.max(innerHeight - 210, 380));
  const isLabelled = (room - 96) / span >= LEAST_LABELLED;
  const left = isLabelled ? 96 : 56;
  const side = Math.min(room - left, 90 * Math.max(span, 2));
  return {left, top: 8, side, cell: side / span, isLabelled, height: side + left};
}

/** The tokens in the window, or round positions: [distance along the axis, label]. */
function axisMarks(start, span, cell, isLabelled) {
  const [first, last] = [Math.ceil(start - 0.5), Math.floor(start + span - 0.5)];
  const shown = isLabelled
    ? range(last - first + 1).map(offset => first + offset)
    : roundTicks(first + data.first, last + data.first, cell * span / 50, 1).map(n => n - data.first);
  const label = index => isLabelled ? data.tokens[index] : String(index + data.first);
  return shown.filter(index => index in data.tokens).map(i => [(i + 0.5 - start) * cell, label(i)]);
}

function drawMatrix(canvas, scene) {
  const {left, top, side, cell, isLabelled, height} = matrixBox(canvas, scene.span);
  const pen = penFor(canvas, height);
  pen.save();
  pen.beginPath();
  pen.rect(left, top, side, side);
  pen.clip();
  pen.translate(left - scene.column * cell, top - scene.row * cell);
  drawCells(pen, scene, cell);
  pen.restore();

  pen.strokeStyle = cssValue("rule");
  pen.strokeRect(left, top, side, side);
  pen.fillStyle = cssValue("ink");
  for (const [y, label] of axisMarks(scene.row, scene.span, cell, isLabelled)) {
    write(pen, label, left - 5, top + y, {align: "right", room: left - 23});
  }
  for (const [x, label] of axisMarks(scene.column, scene.span, cell, isLabelled)) {
    const slanted = {align: "right", room: 72, turn: cell < 20 ? -90 : -50};
    write(pen, label, left + x, top + side + (isLabelled ? 6 : 12), isLabelled ? slanted : {align: "center"});
  }
  pen.fillStyle = cssValue("quiet");
  write(pen, `${data.unit} that looks (query)`, 8, top + side / 2, {align: "center", turn: -90});
  write(pen, `${data.unit} that is looked at (key)`, left + side / 2, height - 8, {align: "center"});
}

function drawCells(pen, {weightAt, levelOf, firstKey, chosen, direction, row, column, span}, cell) {
  const count = data.tokens.length;
  const [top, left] = [row, column].map(Math.floor);
  const [rows, columns] = [top, left].map(start => Math.min(Math.ceil(span) + 1, count - start));
  if (data.causal) {
    pen.fillStyle = cssValue("wash");
    pen.beginPath();
    for (let q = top; q < top + rows; q++) {
      pen.rect((q + 1) * cell, q * cell, count * cell, cell);
      pen.rect(0, q * cell, firstKey(q) * cell, cell);
    }
    pen.fill();
  }
  const levelAt = (q, k) => levelOf(weightAt(top + q, left + k));
  const pixels = shadedPixels(rows, columns, levelAt, (span + 2) * cell);
  pen.imageSmoothingEnabled = false;
  pen.drawImage(pixels, left * cell, top * cell, columns * cell, rows * cell);

  pen.fillStyle = pen.strokeStyle = cssValue("ink");
  pen.font = `12px ${cssValue("font")}`;
  for (let q = top; cell >= 24 && q < top + rows; q++) {
    for (let k = left; k < left + columns && !isMasked(q, k); k++) {
      const text = `${Math.round(100 * weightAt(q, k))}${cell >= 34 ? "%" : ""}`;
      write(pen, text, (k + 0.5) * cell, (q + 0.5) * cell, {align: "center"});
    }
  }
  if (chosen === null) return;
  const margin = cell < 6 ? 1.5 : 0;  // around a thin row, not over it
  const [at, thickness] = [chosen * cell - margin, cell + 2 * margin];
  if (direction === "from") pen.strokeRect(0, at, count * cell, thickness);
  else pen.strokeRect(at, 0, thickness, count * cell);
}

function drawLines(canvas, {weightAt, levelOf, chosen, direction, row, column, span}) {
  const {top, side, cell, height} = matrixBox(canvas, span);
  const pen = penFor(canvas, height);
  const [left, right] = [96, canvas.clientWidth - 96];
  const middleOf = (index, start) => top + (index + 0.5 - start) * cell;
  pen.fillStyle = cssValue("ink");
  for (const [y, label] of axisMarks(row, span, cell, cell >= LEAST_LABELLED)) {
    write(pen, label, left - 5, top + y, {align: "right", room: 88});
  }
  for (const [y, label] of axisMarks(column, span, cell, cell >= LEAST_LABELLED)) {
    write(pen, label, right + 5, top + y, {room: 88});
  }
  pen.fillStyle = cssValue("quiet");
  write(pen, "looks (query)", left - 5, top + side + 16, {align: "right"});
  write(pen, "is looked at", right + 5, top + side + 16);

  pen.rect(left, top, right - left, side);
  pen.clip();
  pen.strokeStyle = cssValue("series-0");
  pen.lineWidth = chosen === null ? clamp(cell / 8, 1, 3) : 3;
  const least = chosen === null ? 0.02 : 0.002;  // all the faint lines together would hide the rest
  for (let q = 0; q < data.tokens.length; q++) {
    for (let k = 0; k < data.tokens.length; k++) {
      const isShown = chosen === null || chosen === (direction === "from" ? q : k);
      if (!isShown || weightAt(q, k) < least) continue;
      pen.globalAlpha = levelOf(weightAt(q, k));
      stroke(pen, [left, middleOf(q, row)], [right, middleOf(k, column)]);
    }
  }
}

function drawLegend(canvas, full, levelOf) {
  const pen = penFor(canvas, 30);
  const [left, length] = [10, canvas.clientWidth - 30];
  pen.drawImage(shadedPixels(1, 100, (_, step) => step / 99), left, 1, length, 11);
  pen.strokeStyle = cssValue("rule");
  pen.strokeRect(left, 1, length, 11);
  pen.fillStyle = cssValue("quiet");
  for (const weight of [0, 0.1, 0.5, 1].map(share => share * full)) {
    const label = `${Number((100 * weight).toPrecision(2))}%${weight === full && full < 1 ? "+" : ""}`;
    write(pen, label, left + length * levelOf(weight), 22, {align: "center"});
  }
}
