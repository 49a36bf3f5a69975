// The step browser. Stored text only ever becomes text nodes, and one page of rows exists at a time.
// The address holds what is shown, as in #TR-7?q=timeout&only=failed&page=2, so that a link,
// a reload and Back all lead to the same view.
"use strict";

const PAGE = 50;
const FIRST_CHARACTERS = 20000;
const MOST_MARKS = 300;
const MOST_LINKS = 20;

const byId = (id) => document.getElementById(id);
const commas = (number) => number.toLocaleString("en");
const steps = JSON.parse(byId("data").textContent);
// A call that was rejected with an error is found both as "rejected" and as "failed".
const states = (step) => (step.failed ? [step.state, "failed"] : [step.state]);
const settled = (step) => ["", "completed", "answered"].includes(step.state);
let found = steps;
let start = 0;
let anyWord = null;
let typing = false;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function searchable(step) {
  if (step.text) return step.text;
  const facts = [step.id, step.who, ...states(step), step.round, Object.entries(step.links).flat(2).join(" ")];
  step.text = [...facts, ...step.fields.flat()].join("\n");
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

// In two pieces if it ends in a file name, which then stays in view.
function previewCell(step) {
  const text = preview(step);
  const at = anyWord ? -1 : text.search(/[/\\][^\s/\\]{1,50}\.[\w:-]{1,16}$/);
  const pieces = at > 0 ? [text.slice(0, at), text.slice(at)] : [text];
  return element("span", "preview", ...pieces.map((piece) => element("span", "", ...marked(piece))));
}

function field([label, text]) {
  const hit = anyWord ? text.search(anyWord) : -1;
  const end = Math.max(hit, 0) + FIRST_CHARACTERS;
  const body = element("pre", "", ...marked(text.slice(0, end)));
  const box = element("div", "field", element("h4", "", label), body);
  if (text.length > end) {
    const more = element("button", "", `Show all ${commas(text.length)} characters`);
    more.onclick = () => {
      body.replaceChildren(...marked(text));
      body.tabIndex = 0;
      body.focus();
      more.remove();
    };
    box.append(more);
  }
  return box;
}

function link(id) {
  const node = element("a", "", id);
  node.href = `#${id}`;
  return node;
}

function heading(step) {
  const tokens = `${commas(step.tokens)} token${step.tokens === 1 ? "" : "s"}`;
  const facts = [`Step ${step.number}`, step.who, step.round, tokens, step.state, step.time].filter(Boolean);
  const links = Object.entries(step.links).flatMap(([words, ids]) => [
    ` · ${words}`,
    ...ids.slice(0, MOST_LINKS).flatMap((id, at) => [at ? ", " : " ", link(id)]),
    ids.length > MOST_LINKS ? ` and ${commas(ids.length - MOST_LINKS)} more` : "",
  ]);
  return element("p", "note", facts.join(" · "), ...links);
}

// Open a row, with each of its texts scrolled to its first match.
function unfold(details, step) {
  details.open = true;
  if (details.children.length > 1) return;
  details.append(element("div", "body", heading(step), ...step.fields.map(field)));
  for (const text of details.querySelectorAll("pre:has(mark)")) {
    const below = text.querySelector("mark").getBoundingClientRect().top - text.getBoundingClientRect().top;
    text.scrollTop = below - text.clientHeight / 3;
  }
}

function showFirstMatch(details) {
  details.querySelector("pre mark")?.scrollIntoView({ block: "nearest" });
}

function row(step) {
  const flags = [!settled(step) && step.state, step.cause && "repeat", step.round].filter(Boolean);
  const summary = element(
    "summary",
    `is-${step.failed ? "failed" : settled(step) ? step.kind : "other"}`,
    element("span", "id", step.id),
    Object.assign(element("span", "who", step.who), { title: step.who }),
    previewCell(step),
    element("span", "flags", ...flags.map((flag) => element("span", "flag", flag))),
    element("span", "number", commas(step.tokens)),
  );
  const details = element("details", "", summary);
  details.ontoggle = () => details.open && unfold(details, step); // The browser's own search opens rows too.
  summary.onclick = (event) => {
    event.preventDefault();
    if (details.open) {
      details.open = false;
      if (linkedStep() === step) remember("steps", "replaceState");
    } else {
      remember(step.id, "pushState");
      unfold(details, step);
      showFirstMatch(details);
    }
  };
  return details;
}

// The page that holds this place among the steps found.
function show(index) {
  const within = Math.max(Math.min(index, found.length - 1), 0);
  start = within - (within % PAGE);
  const page = found.slice(start, start + PAGE);
  const range = found.length > PAGE ? `, showing ${commas(start + 1)} to ${commas(start + page.length)}` : "";
  const all = `${commas(steps.length)} step${steps.length === 1 ? "" : "s"}`;
  byId("list").replaceChildren(...page.map(row));
  byId("count").textContent = `${commas(found.length)} of ${all}${range}`;
  byId("missing").textContent = "";
  byId("previous").hidden = start === 0;
  byId("next").hidden = start + PAGE >= found.length;
}

function search(text, only) {
  byId("search").value = text;
  byId("filter").value = only;
  if (byId("filter").selectedIndex < 0) byId("filter").value = only = "";
  const words = text.split(/\s+/).filter(Boolean).map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  const patterns = words.map((word) => new RegExp(word, "i"));
  const wanted = (step) => !only || [step.kind, ...states(step), step.round, step.cause, step.cause && "repeat"].includes(only);
  anyWord = words.length ? new RegExp(words.join("|"), "gi") : null;
  found = steps.filter((step) => wanted(step) && patterns.every((word) => word.test(searchable(step))));
}

function address() {
  const [place, ...query] = location.hash.slice(1).split("?");
  return { place, query: new URLSearchParams(query.join("?")) };
}

function linkedStep() {
  const id = address().place.toLowerCase();
  return steps.find((step) => id === step.id.toLowerCase() || id === `step-${step.number}`);
}

// The address of a step or a section, with the search and the page as they stand.
function addressOf(place) {
  const view = { q: byId("search").value, only: byId("filter").value, page: start && start / PAGE + 1 };
  const query = String(new URLSearchParams(Object.entries(view).filter(([, value]) => value)));
  return `#${place}${query && "?"}${query}`;
}

function remember(place, how) {
  typing = false;
  if (addressOf(place) !== location.hash) history[how](null, "", addressOf(place));
}

function goToSection(place) {
  if (!byId(place)) byId("missing").textContent = `This report has no step or section “${place}”.`;
  (byId(place) ?? byId("steps")).scrollIntoView();
}

function followAddress() {
  const { place, query } = address();
  const step = linkedStep();
  typing = false;
  search(query.get("q") ?? "", query.get("only") ?? "");
  if (step && !found.includes(step)) search("", "");
  show(step ? found.indexOf(step) : ((parseInt(query.get("page")) || 1) - 1) * PAGE);
  if (!step) return place && goToSection(place);
  const details = byId("list").children[found.indexOf(step) - start];
  unfold(details, step);
  details.scrollIntoView();
  details.firstChild.focus({ preventScroll: true });
  showFirstMatch(details);
}

// A search is one entry in the browser's history, however many keys it took.
function searchAsTyped({ target }) {
  search(byId("search").value, byId("filter").value);
  show(0);
  const isText = target.id === "search";
  remember("steps", typing && isText ? "replaceState" : "pushState");
  typing = isText;
}

function turn(pages) {
  show(start + pages * PAGE);
  remember("steps", "pushState");
  byId("steps").scrollIntoView();
  byId("list").querySelector("summary").focus({ preventScroll: true });
}

byId("search").oninput = byId("filter").onchange = searchAsTyped;
byId("previous").onclick = () => turn(-1);
byId("next").onclick = () => turn(1);
addEventListener("hashchange", followAddress);
addEventListener("click", ({ target }) => {
  const clicked = target.closest("a");
  if (!clicked) return;
  if (clicked.closest("nav")) clicked.href = addressOf(clicked.hash.slice(1).split("?")[0]);
  // Following the same link twice changes no hash.
  if ((clicked.href.baseVal ?? clicked.hash) === location.hash) followAddress();
});
// The address says where to be. A remembered scroll position would miss, as rows open and close.
addEventListener("pagehide", () => (history.scrollRestoration = linkedStep() ? "manual" : "auto"));
followAddress();
