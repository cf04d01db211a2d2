// Drawing on a canvas, in the page's colours.

const cssValue = name => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** A cleared canvas of this height and of its own width, sharp on any screen. */
function penFor(canvas, height) {
  const sharpness = Math.max(devicePixelRatio, 2);
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * sharpness;
  canvas.height = height * sharpness;
  const pen = canvas.getContext("2d");
  pen.scale(sharpness, sharpness);
  pen.font = `13px ${cssValue("font")}`;
  pen.textBaseline = "middle";
  return pen;
}

/** Text that ends in … where it would pass `room`. `turn` is in degrees. */
function write(pen, text, x, y, {align = "left", room = Infinity, turn = 0} = {}) {
  const letters = [...text];
  while (letters.length && pen.measureText(text).width > room) {
    letters.pop();
    text = `${letters.join("")}…`;
  }
  pen.save();
  pen.translate(x, y);
  pen.rotate(turn * Math.PI / 180);
  pen.textAlign = align;
  pen.fillText(text, 0, 0);
  pen.restore();
}

function stroke(pen, ...points) {
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(x, y);
  pen.stroke();
}

/** At most about `most` round numbers from `low` to `high`. */
function roundTicks(low, high, most, leastStep = 0) {
  const least = Math.max((high - low) / most, leastStep);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].map(n => n * power).find(size => size >= least);
  const first = Math.ceil(low / step);
  return range(Math.floor(high / step) - first + 1).map(n => Number(((first + n) * step).toPrecision(12)));
}

// For values above and below zero. With no text on them, they can be stronger.
const UNDER_TEXT = ["positive", "negative"];
const VIVID = ["series-0", "series-1"];

/**
 * A matrix as a canvas with a pixel for each cell. `levelAt` gives -1 to 1.
 * Past `most` pixels a side, the strongest of each run of cells stands for it.
 */
function shadedPixels(rows, columns, levelAt, most = Infinity, hues = UNDER_TEXT) {
  const [height, width] = [rows, columns].map(count => Math.min(count, Math.floor(most)));
  const [positive, negative] = hues.map(name => cssValue(name).match(/\w\w/g).map(hex => parseInt(hex, 16)));
  const image = new ImageData(width, height);
  for (let row = 0; row < rows; row++) {
    const start = Math.floor(row * height / rows) * width;
    for (let column = 0; column < columns; column++) {
      const level = levelAt(row, column);
      const at = 4 * (start + Math.floor(column * width / columns));
      if (255 * Math.abs(level) <= image.data[at + 3]) continue;
      image.data.set(level > 0 ? positive : negative, at);
      image.data[at + 3] = 255 * Math.abs(level);
    }
  }
  const canvas = make("canvas", {width, height});
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}
