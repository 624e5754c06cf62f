"use strict";
const byId = (id) => document.getElementById(id);
const steps = JSON.parse(byId("steps").textContent);
const messages = [...document.querySelectorAll("article")];
const slider = byId("step");
const formats = {
  turns: (n) => n.toLocaleString("en"),
  tokens: (n) => n.toLocaleString("en"),
  dollars: (n) => `$${Number(n.toPrecision(4))}`,
  seconds: (n) => `${n.toFixed(n < 10 ? 2 : 1)} s`,
};
const HERE = "\u25ba the run is here";
const pointers = [...document.querySelectorAll("#diagram .node text:last-child")].filter((each) => each.textContent === HERE);
const placeOf = new Map(messages.map((message, index) => [message, index]));
const refusalAt = new Map([...document.querySelectorAll("[data-facts]")].reverse().map((each) => [stepOf(each), each]));
const waiting = [...document.querySelectorAll(".pending")];
let lit = [];
let shown = messages.length;

// The transition in which an element of the transcript came about. Open calls are in the last one.
function stepOf(element) {
  const own = element.closest("[data-step]")?.dataset.step;
  const index = placeOf.get(element.closest("article"));
  const found = own ? Number(own) : steps.findIndex((step) => step[2] > index);
  return found < 0 ? steps.length - 1 : found;
}

// At a refusal, these are the facts as it was judged. What else changed in its step is left out,
// since that may have happened later.
function showFacts(at, refusal) {
  const known = Object.assign({}, ...steps.slice(0, refusal ? at : at + 1).map((step) => step[7]));
  const read = refusal ? Object.fromEntries(JSON.parse(refusal.dataset.facts)) : {};
  const others = Object.entries(known).filter(([name]) => !(name in read || (refusal && name in (steps[at][7] ?? {}))));
  const words = [...Object.entries(read), ...others.slice(-200)].map(([name, value]) => `${name}: ${value}`).join("; ");
  byId("facts").textContent = refusal ? `As it was judged, ${words}` : words;
  const phase = (!refusal?.closest(".sub") && read.phase) || known.phase;
  for (const pointer of pointers) {
    const title = [...pointer.parentNode.querySelectorAll("text[font-weight=bold]")].map((each) => each.textContent).join("");
    const isHere = title.replace(/\s/g, "") === phase?.replace(/\s/g, "");
    pointer.textContent = isHere ? HERE : "";
    pointer.previousElementSibling.style.visibility = isHere ? "" : "hidden";
  }
}

// A message far from the screen has only an estimated height, so scrolling moves the target.
let scrolling;
function bringIntoView(element, block, tries = 30) {
  cancelAnimationFrame(scrolling);
  document.body.style.setProperty("--bar", `${document.querySelector("nav").offsetHeight}px`);
  element?.scrollIntoView({ block });
  if (tries) scrolling = requestAnimationFrame(() => bringIntoView(element, block, tries - 1));
}

function show(wanted, scroll = true, target = null) {
  const at = Math.max(0, Math.min(steps.length - 1, wanted));
  const [edge, line, count, turns, tokens, dollars, seconds] = steps[at];
  slider.value = at;
  byId("now").textContent = `${at} of ${steps.length - 1}: ${line}`;
  showFacts(at, target ? target.closest("[data-facts]") : refusalAt.get(at));
  byId("back").disabled = at === 0;
  byId("next").disabled = at === steps.length - 1;
  byId("answer")?.classList.toggle("later", at < steps.length - 1);

  for (const meter of document.querySelectorAll("#meters label")) {
    const used = { turns, tokens, dollars, seconds }[meter.dataset.quantity];
    meter.querySelector("b").textContent = formats[meter.dataset.quantity](used);
    meter.querySelector("progress")?.setAttribute("value", used);
  }

  // Only the messages between the old step and the new one change, however long the run is.
  for (const message of messages.slice(Math.min(shown, count), Math.max(shown, count))) {
    message.classList.toggle("later", count < shown);
  }
  shown = count;
  for (const element of lit) element.classList.remove("current");
  lit = messages.slice(at ? steps[at - 1][2] : count - 1, count);
  if (scroll) bringIntoView(messages[count - 1], "nearest");
  if (edge !== null) lit.push(byId(`edge-${edge}`));
  for (const element of lit) element.classList.add("current");
  return at;
}

// The step is kept in the address, so that a reload or a link comes back to it.
function go(wanted, scroll = true, target = null) {
  history.replaceState(null, "", `#${show(wanted, scroll, target)}`);
}

function goTo(element) {
  go(stepOf(element), false, element);
  bringIntoView(element, "start");
}

function followAddress() {
  const asked = /^#\d+$/.test(location.hash);
  show(asked ? Number(location.hash.slice(1)) : steps.length - 1, asked);
  if (!asked && waiting.length) bringIntoView(waiting[0], "start");
}

for (const lead of document.querySelectorAll(".lead")) {
  const elements = document.querySelectorAll(`[data-trouble~=${lead.dataset.leadsTo}]`);
  const [back, ahead] = lead.children;
  let place = -1;
  const move = (by) => {
    place = (place + by + elements.length) % elements.length;
    ahead.firstElementChild.textContent = `${(place + 1).toLocaleString("en")} of `;
    back.hidden = elements.length < 2;
    goTo(elements[place]);
  };
  back.addEventListener("click", () => move(-1));
  ahead.addEventListener("click", () => move(1));
}
let nextWaiting = 0;
byId("waits")?.addEventListener("click", () => goTo(waiting[nextWaiting++ % waiting.length]));
slider.addEventListener("input", () => go(slider.valueAsNumber));
byId("back").addEventListener("click", () => go(slider.valueAsNumber - 1));
byId("next").addEventListener("click", () => go(slider.valueAsNumber + 1));
byId("dearest")?.addEventListener("click", (event) => go(Number(event.target.dataset.step)));
for (const kind of ["wheel", "pointerdown"]) addEventListener(kind, () => cancelAnimationFrame(scrolling));
addEventListener("hashchange", followAddress);
document.addEventListener("keydown", (event) => {
  const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (move && event.target !== slider && !event.altKey && !event.shiftKey) go(slider.valueAsNumber + move);
});
byId("transcript").addEventListener("click", ({ target }) => {
  if (target.matches(".more")) {
    target.setAttribute("aria-expanded", target.previousElementSibling.classList.toggle("whole"));
    target.textContent = target.textContent.replace(/^(Show|Fold)/, (word) => (word === "Show" ? "Fold" : "Show"));
  } else if (target.matches("img")) {
    target.classList.toggle("whole");
  } else if (getSelection().isCollapsed && !target.closest("summary, pre") && target.closest("article, [data-step]")) {
    go(stepOf(target), false, target);
  }
});

history.scrollRestoration = "manual";
followAddress();
