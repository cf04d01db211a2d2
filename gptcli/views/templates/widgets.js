// Parts that several pages have: the text as buttons, shaded cells, and tables with bars.

function shade(element, level) {
  element.style.setProperty("--shade", Math.min(Math.abs(level), 1).toFixed(3));
  element.classList.toggle("negative", level < 0);
  return element;
}

function tokenButtons(box, tokens, choose) {
  const buttons = tokens.map((token, index) =>
    make("button", {className: "token", onclick: () => choose(index)}, token));
  box.append(...buttons);
  return buttons;
}

/** Only the chosen token is a stop for Tab. The arrow keys reach the others. */
function markToken(buttons, chosen, isPressed = true) {
  buttons.forEach((button, index) => {
    button.classList.toggle("chosen", index === chosen);
    button.ariaPressed = index === chosen && isPressed;
    button.tabIndex = index === chosen ? 0 : -1;
  });
}

/** Scrolls the box around an element, and never the page. */
function reveal(element, box) {
  if (box.contains(document.activeElement)) element.focus({preventScroll: true});
  const top = element.offsetTop - box.scrollTop;
  if (top < 0 || top + element.offsetHeight > box.clientHeight) {
    box.scrollTop = element.offsetTop - box.clientHeight / 2;
  }
}

const cell = text => make("td", {}, make("bdi", {}, text));
const numberCell = text => make("td", {className: "number"}, text);
const barCell = share => make("td", {className: "bar"}, make("div", {style: `width: ${100 * share}%`}));

/** Columns whose name starts with > hold numbers. A row is a <tr>, or a list of cells. */
function table(header, rows) {
  const names = header.map(name =>
    make("th", {className: name.startsWith(">") ? "number" : ""}, name.replace(/^>/, "")));
  const body = rows.map(row => Array.isArray(row) ? make("tr", {}, ...row) : row);
  return make("table", {}, make("thead", {}, make("tr", {}, ...names)), make("tbody", {}, ...body));
}
