// Saving the page, as it looks now, as a picture. The browser draws a copy of it inside an SVG.

function download(blob, extension) {
  const name = document.title.replace(/[^\p{L}\p{N}.]+/gu, "-").slice(0, 80);
  make("a", {href: URL.createObjectURL(blob), download: `${name}.${extension}`}).click();
}

/** A clone has no pixels, no chosen options and no scrolling, so those are written into it. */
function stillCopy(figure) {
  const copy = figure.cloneNode(true);
  const twins = [...copy.querySelectorAll("*")];
  figure.querySelectorAll("*").forEach((element, index) => {
    const twin = twins[index];
    if (element instanceof HTMLCanvasElement) {
      const {width, height} = element.getBoundingClientRect();
      const style = `display: block; width: ${width}px; height: ${height}px`;
      twin.replaceWith(make("img", {src: element.toDataURL(), style}));
    }
    if (element instanceof HTMLOptionElement) twin.toggleAttribute("selected", element.selected);
    if (element instanceof HTMLInputElement) twin.setAttribute("value", element.value);
    if (element.scrollHeight > element.clientHeight && getComputedStyle(element).overflowY === "auto") {
      twin.style.overflow = "hidden";
      twin.style.maxHeight = `${element.offsetHeight}px`;
      for (const child of twin.children) child.style.translate = `0 ${-element.scrollTop}px`;
    }
  });
  for (const tools of copy.querySelectorAll(".tools, .hint")) tools.style.visibility = "hidden";
  copy.style.cssText = `width: ${figure.offsetWidth}px; margin: 0`;
  return copy;
}

async function savePng() {
  const figure = byId("figure");
  const [width, height] = [figure.offsetWidth, figure.offsetHeight];
  const inside = [document.querySelector("style"), stillCopy(figure)]
    .map(node => new XMLSerializer().serializeToString(node));
  // It is as wide as the window, so that the style sheet chooses the same layout.
  const svg = `<svg xmlns="http://www.w3.org/2000/svg" data-theme="${theme()}"
    width="${innerWidth}" height="${height}">
    <foreignObject width="100%" height="100%">${inside.join("")}</foreignObject></svg>`;
  const image = make("img", {src: `data:image/svg+xml,${encodeURIComponent(svg)}`});
  await image.decode();

  const sharpness = Math.min(2, 16000 / height);  // browsers limit the size of a canvas
  const canvas = make("canvas", {width: sharpness * width, height: sharpness * height});
  canvas.getContext("2d").drawImage(image, 0, 0, sharpness * innerWidth, sharpness * height);
  canvas.toBlob(blob => download(blob, "png"));
}

byId("save-png").onclick = savePng;
