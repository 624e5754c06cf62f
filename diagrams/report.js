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
const troubles = [...document.querySelectorAll(".error, .trouble")];
const waiting = [...document.querySelectorAll(".pending")];
let lit = [];
let shown = messages.length;

function show(wanted, scroll = true) {
  const at = Math.max(0, Math.min(steps.length - 1, wanted));
  const [edge, line, count, turns, tokens, dollars, seconds] = steps[at];
  slider.value = at;
  byId("now").textContent = `${at} of ${steps.length - 1}: ${line}`;
  const known = Object.entries(Object.assign({}, ...steps.slice(0, at + 1).map((step) => step[7])));
  byId("facts").textContent = known.slice(-200).map(([name, value]) => `${name}: ${value}`).join("; ");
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
  if (scroll) messages[count - 1]?.scrollIntoView({ block: "nearest" });
  if (edge !== null) lit.push(byId(`edge-${edge}`));
  for (const element of lit) element.classList.add("current");
  return at;
}

// The step is kept in the address, so that a reload or a link comes back to it.
function go(wanted, scroll = true) {
  history.replaceState(null, "", `#${show(wanted, scroll)}`);
}

function goToMessage(element) {
  const index = messages.indexOf(element.closest("article"));
  const found = steps.findIndex((step) => step[2] > index);
  if (index >= 0) go(found < 0 ? steps.length - 1 : found, false);
}

function leadThrough(id, elements) {
  let next = 0;
  byId(id)?.addEventListener("click", () => {
    const element = elements[next++ % elements.length];
    goToMessage(element);
    element.scrollIntoView({ block: "start" });
  });
}

slider.addEventListener("input", () => go(slider.valueAsNumber));
byId("back").addEventListener("click", () => go(slider.valueAsNumber - 1));
byId("next").addEventListener("click", () => go(slider.valueAsNumber + 1));
byId("dearest")?.addEventListener("click", (event) => go(Number(event.target.dataset.step)));
leadThrough("errors", troubles);
leadThrough("waits", waiting);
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
  } else if (getSelection().isCollapsed && !target.closest("summary, pre")) {
    goToMessage(target);
  }
});

const asked = /^#\d+$/.test(location.hash);
history.scrollRestoration = "manual";
show(asked ? Number(location.hash.slice(1)) : steps.length - 1, asked);
if (!asked) waiting[0]?.scrollIntoView({ block: "start" });
