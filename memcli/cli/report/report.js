// The step browser. Stored text only ever becomes text nodes, and one page of rows exists at a time.
"use strict";

const PAGE = 50;
const FIRST_CHARACTERS = 20000;
const MOST_MARKS = 300;

const byId = (id) => document.getElementById(id);
const commas = (number) => number.toLocaleString("en");
const steps = JSON.parse(byId("data").textContent);
const failed = (step) => step.state === "failed" || step.state === "rejected";
let found = steps;
let start = 0;
let anyWord = null;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function searchable(step) {
  step.text ??= [step.id, step.who, step.repeat, ...step.fields.flat()].join("\n");
  return step.text;
}

function marked(text) {
  const pieces = [];
  let at = 0;
  for (const match of anyWord ? text.matchAll(anyWord) : []) {
    pieces.push(text.slice(at, match.index), element("mark", "", match[0]));
    at = match.index + match[0].length;
    if (pieces.length >= 2 * MOST_MARKS) break;
  }
  return [...pieces, text.slice(at)];
}

// The step's own preview, unless the match lies elsewhere.
function preview(step) {
  if (!anyWord || step.preview.search(anyWord) >= 0) return step.preview;
  for (const [, text] of step.fields) {
    const at = text.search(anyWord);
    if (at >= 0) return (at > 16 ? "…" : "") + text.slice(Math.max(at - 16, 0), at + 160);
  }
  return step.preview;
}

function field([label, text]) {
  const body = element("pre", "", ...marked(text.slice(0, FIRST_CHARACTERS)));
  const box = element("div", "field", element("h4", "", label), body);
  if (text.length > FIRST_CHARACTERS) {
    const more = element("button", "", `Show all ${commas(text.length)} characters`);
    more.onclick = () => {
      body.replaceChildren(...marked(text));
      more.remove();
    };
    box.append(more);
  }
  return box;
}

function row(step) {
  const flag = failed(step) ? step.state : step.repeat && "repeat";
  const summary = element(
    "summary",
    failed(step) ? "is-failed" : `is-${step.kind}`,
    element("span", "id", step.id),
    element("span", "who", step.who),
    element("span", "preview", ...marked(preview(step))),
    element("span", flag ? "flag" : "", flag),
    element("span", "number", commas(step.tokens)),
  );
  const details = element("details", "", summary);
  details.dataset.number = step.number;
  details.ontoggle = () => {
    if (details.children.length > 1) return;
    const facts = [`Step ${step.number}`, `${commas(step.tokens)} tokens`, step.state, step.time, step.repeat];
    const heading = element("p", "note", facts.filter(Boolean).join(" · "));
    details.append(element("div", "body", heading, ...step.fields.map(field)));
  };
  return details;
}

function show(from) {
  start = from;
  const page = found.slice(start, start + PAGE);
  const range = found.length > PAGE ? `, showing ${commas(start + 1)} to ${commas(start + page.length)}` : "";
  byId("list").replaceChildren(...page.map(row));
  byId("count").textContent = `${commas(found.length)} of ${commas(steps.length)} steps${range}`;
  byId("previous").hidden = start === 0;
  byId("next").hidden = start + PAGE >= found.length;
}

function search() {
  const typed = byId("search").value.split(/\s+/).filter(Boolean);
  const words = typed.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  const patterns = words.map((word) => new RegExp(word, "i"));
  const only = byId("filter").value;
  const wanted = { "": () => true, failed, repeat: (step) => step.repeat }[only] ?? ((step) => step.kind === only);
  anyWord = words.length ? new RegExp(words.join("|"), "gi") : null;
  found = steps.filter((step) => wanted(step) && patterns.every((word) => word.test(searchable(step))));
  show(0);
}

function turn(pages) {
  show(start + pages * PAGE);
  byId("steps").scrollIntoView();
}

function openLinkedStep() {
  const index = steps.findIndex((step) => location.hash === `#step-${step.number}`);
  if (index < 0) return;
  byId("search").value = byId("filter").value = "";
  search();
  show(index - (index % PAGE));
  const details = byId("list").children[index % PAGE];
  details.open = true;
  details.scrollIntoView();
  details.firstChild.focus();
}

byId("search").oninput = byId("filter").onchange = search;
byId("previous").onclick = () => turn(-1);
byId("next").onclick = () => turn(1);
addEventListener("hashchange", openLinkedStep);
// Following the same link twice changes no hash.
addEventListener("click", ({ target }) => {
  const link = target.closest("a");
  if (link && (link.href.baseVal ?? link.hash) === location.hash) openLinkedStep();
});
search();
openLinkedStep();
