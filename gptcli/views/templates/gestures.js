// Mouse, touch and wheel, as four things: point, tap, drag and zoom. Places are in the element.

function onGestures(element, {point, tap, drag, zoom}) {
  const fingers = new Map();
  let travelled = 0;

  function placeOf(event) {
    const box = element.getBoundingClientRect();
    return {x: event.clientX - box.left, y: event.clientY - box.top};
  }
  const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);

  element.onpointerdown = event => {
    travelled = fingers.size ? Infinity : 0;  // two fingers make no tap
    fingers.set(event.pointerId, placeOf(event));
    element.setPointerCapture(event.pointerId);
  };
  element.onpointermove = event => {
    const [before, now] = [fingers.get(event.pointerId), placeOf(event)];
    if (!before) return point(now);
    const other = [...fingers].find(([id]) => id !== event.pointerId)?.[1];
    fingers.set(event.pointerId, now);
    travelled += distance(before, now);
    if (other) zoom(distance(now, other) / Math.max(distance(before, other), 1), other);
    else if (travelled > 5) drag(now.x - before.x, now.y - before.y);
  };
  element.onpointerup = event => {
    if (fingers.delete(event.pointerId) && travelled <= 5) tap(placeOf(event));
  };
  element.onpointercancel = event => fingers.delete(event.pointerId);
  element.onpointerleave = event => event.pointerType === "mouse" && point(null);  // a tap stays
  element.addEventListener("wheel", event => {
    if (isFramed && !event.ctrlKey) return;  // a notebook must still scroll
    event.preventDefault();
    zoom(Math.exp(-event.deltaY / (event.ctrlKey ? 120 : 400)), placeOf(event));
  }, {passive: false});
}
