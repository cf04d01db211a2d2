// What every page needs: its data, a way to make elements, its theme, and its place in a notebook.

const byId = id => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const isFramed = window.parent !== window;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const range = count => Array.from({length: count}, (_, index) => index);
const percent = share => `${(100 * share).toFixed(1)}%`;

/** Strings among the children become text nodes, so a user's text is never read as markup. */
function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// The theme follows the system's until the reader chooses. Canvases listen for "repaint".
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const theme = () => document.documentElement.dataset.theme ?? (prefersDark.matches ? "dark" : "light");

function showTheme() {
  byId("theme").textContent = theme() === "dark" ? "Light" : "Dark";
  dispatchEvent(new Event("repaint"));
}

byId("theme").onclick = () => {
  document.documentElement.dataset.theme = theme() === "dark" ? "light" : "dark";
  showTheme();
};
prefersDark.onchange = showTheme;
showTheme();

// In a notebook, the page is in a frame that follows a still picture. It takes the picture's place.
if (isFramed && frameElement?.srcdoc) {
  const fit = () => frameElement.style.height = `${byId("figure").offsetHeight + 2}px`;
  frameElement.previousElementSibling?.remove();
  new ResizeObserver(fit).observe(byId("figure"));
  fit();
}
