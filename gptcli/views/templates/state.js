// A page's state lives in its address, so a link, Back and a reload all show the same picture.
// Controls only ask for a change; `draw` then sets them and the picture from the one state.

/** Each field of a state has a first value, and reads any other from the address. */
const oneOf = (choices, initial = choices[0]) => ({
  initial,
  read: text => choices.find(choice => String(choice) === text),
});
const between = (low, high, initial, whole = false) => ({
  initial,
  read: text => {
    const value = clamp(parseFloat(text), low, high);
    return Number.isNaN(value) ? undefined : whole ? Math.round(value) : value;
  },
});

class State {
  #fields; #draw; #timer;
  #drawn = Promise.resolve();
  #isWaiting = false;
  #isAdjusting = false;

  constructor(fields, draw) {
    this.#fields = fields;
    this.#draw = draw;
    this.#readAddress();
    addEventListener("popstate", () => this.#readAddress());
    for (const event of ["repaint", "resize", "pageshow"]) addEventListener(event, () => this.redraw());
  }

  /** A choice, which Back undoes. */
  go(change) {
    if (this.#timer) this.#writeAddress();
    this.#isAdjusting = false;
    this.#set(change);
    this.#writeAddress();
  }

  /** A move in a drag, a zoom or a run of keys. Back undoes the whole run at once. */
  adjust(change) {
    this.#set(change);
    clearTimeout(this.#timer);
    if (!this.#isAdjusting) this.#isAdjusting = this.#writeAddress();
    else this.#timer = setTimeout(() => this.#writeAddress(), 150);  // browsers limit the rate
  }

  /** Drawing may wait for numbers to be unpacked. Draws never overlap, and skip stale states. */
  redraw() {
    const main = document.querySelector("main");
    if (this.#isWaiting) return;
    this.#isWaiting = true;
    main.ariaBusy = "true";
    this.#drawn = this.#drawn.then(async () => {
      this.#isWaiting = false;
      if (main.clientWidth < 150) return;  // a hidden frame; it is resized when it is shown
      await this.#draw(this.now);
      if (!this.#isWaiting) main.ariaBusy = "false";
    }).catch(reportError);
  }

  /** Makes a <select> or a slider ask for changes to the field that has its id. */
  bind(...names) {
    for (const name of names) {
      const control = byId(name);
      control.oninput = () => this[control.type === "range" ? "adjust" : "go"]({[name]: control.value});
    }
  }

  #set(change) {
    const read = ([name, field]) => {
      const value = name in change ? field.read(String(change[name])) : this.now[name];
      return [name, value ?? field.initial];
    };
    this.now = Object.fromEntries(Object.entries(this.#fields).map(read));
    this.redraw();
  }

  #readAddress() {
    clearTimeout(this.#timer);
    this.#timer = null;
    this.#isAdjusting = false;
    this.now = {};
    this.#set(Object.fromEntries(new URLSearchParams(location.hash.slice(1))));
  }

  /** Says whether it changed. A frame in a notebook leaves the notebook's history alone. */
  #writeAddress() {
    clearTimeout(this.#timer);
    this.#timer = null;
    const changed = Object.entries(this.now).filter(([name, x]) => x !== this.#fields[name].initial);
    const query = String(new URLSearchParams(changed));
    if (isFramed || query === location.hash.slice(1)) return false;
    history[this.#isAdjusting ? "replaceState" : "pushState"](null, "", `#${query}`);
    return true;
  }
}

/** Keys that act on the whole page, unless a control has its own use for them. */
function onKeys(actions) {
  addEventListener("keydown", event => {
    const isTaken = event.target.matches?.("select, input") || event.altKey || event.ctrlKey || event.metaKey;
    if (isTaken || !actions[event.key]) return;
    event.preventDefault();
    actions[event.key]();
  });
}
