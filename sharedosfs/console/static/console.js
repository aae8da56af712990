// The server draws every screen. This holds the session, fetches screens into the page, and works the keys.
//
// What is on the screen changes only when the owner asks. News is announced beside it.
//
// Templates ask for behaviour with attributes:
//   data-post, data-get  a button that sends a request; HTML in answer opens in the dialog
//   data-opens           a button that opens the <template> after it in the dialog
//   data-load            its last child is fetched, at once or when it is opened
//   data-card            a button that fetches another card in place of its own
//   data-draft           a textarea whose text is kept until it has been accepted
//   data-key             the key that presses it

const PULSE_MS = 1500;
const RECOUNT_MS = 400;
const TOAST_MS = 6000;
const STOPPED = "The console does not answer. Start mountctl console again, and open the address that it prints.";

const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const [main, dialog, toast, trouble, news] = ["main", "dialog", "#toast", "#trouble", "#news"].map((each) => one(each));
const CARDS = ".change, .request";
const OPEN_CARDS = `:is(${CARDS}):not(.settled)`;
const here = () => location.pathname + location.search;

let drawings = 0;
let toastTimer;
let usesKeys = false;
/** The decision that was made last on this page: its ids, and how to show its changes as they were. */
let lastDecision = null;

// Requests

class Refused extends Error {}

async function request(address, options = {}) {
  const headers = { Authorization: `Bearer ${localStorage.session ?? ""}`, ...options.headers };
  const response = await fetch(address, { ...options, headers }).catch(() => {
    warn(STOPPED);
    throw new Refused();
  });
  if (response.status === 401) {
    showSignedOut();
    throw new Refused();
  }
  return response;
}

async function contentOf(response) {
  const template = document.createElement("template");
  const text = await response.text();
  if (response.headers.get("content-type")?.startsWith("text/html")) template.innerHTML = text;
  else template.content.append(`${text}. The terminal where the console runs may say more.`);
  return template.content;
}

async function signIn() {
  const secret = new URLSearchParams(location.hash.slice(1)).get("secret");
  if (!secret) return;
  history.replaceState(null, "", here());
  const response = await fetch("/session", { method: "POST", headers: { Authorization: `Bearer ${secret}` } });
  if (response.ok) localStorage.session = await response.text();
}

function showSignedOut() {
  dialog.close();
  toast.hidden = news.hidden = one("#waiting").hidden = true;
  main.replaceChildren(one("#signed-out").content.cloneNode(true));
}

function warn(message) {
  trouble.textContent = message;
  trouble.hidden = !message;
}

// Drawing

async function draw(address, before = () => {}) {
  const drawing = ++drawings;
  const response = await request(address);
  const content = await contentOf(response);
  if (drawing !== drawings) return false;
  before(response);
  main.replaceChildren(content);
  news.hidden = true;
  const { screen, title } = main.firstElementChild?.dataset ?? {};
  document.title = `${title ?? "Console"} · sharedosfs`;
  for (const link of all("#top nav a")) link.ariaCurrent = link.dataset.screen === screen ? "page" : null;
  if (one("[data-again]", main)) setTimeout(() => drawing === drawings && redraw(), RECOUNT_MS);
  return true;
}

async function visit(address, { isNew = true } = {}) {
  const before = (response) => {
    const { pathname, search } = new URL(response.url);
    history[isNew && pathname + search !== here() ? "pushState" : "replaceState"](null, "", pathname + search);
  };
  if (!(await draw(address, before))) return;
  dialog.close();
  scrollTo(0, 0);
  select(one(OPEN_CARDS), { scroll: false });
  fillIn(main);
}

/** Draw the same screen again, with what was open still open. */
async function redraw() {
  const isOpen = new Map(all("details[data-load]", main).map((each) => [each.dataset.load, each.open]));
  if (!(await draw(here()))) return;
  select(one(OPEN_CARDS), { scroll: false });
  fillIn(main, isOpen);
}

function fillIn(within, isOpen = new Map()) {
  for (const each of all("[data-load]", within)) {
    if (isOpen.has(each.dataset.load)) each.open = isOpen.get(each.dataset.load);
    if (each.open !== false) load(each, isOpen);
  }
  for (const image of all("img[data-image]", within)) loadImage(image);
}

async function load(element, isOpen) {
  if (element.ariaBusy) return;
  element.ariaBusy = "true";
  element.lastElementChild.replaceChildren(await contentOf(await request(element.dataset.load)));
  element.ariaBusy = "false";
  fillIn(element.lastElementChild, isOpen);
}

async function loadImage(image) {
  const response = await request(image.dataset.image);
  if (!response.ok) return;
  image.onload = image.onerror = () => URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(await response.blob());
}

function openDialog(content) {
  dialog.replaceChildren(content);
  dialog.open || dialog.showModal();
  one("[autofocus]", dialog)?.focus();
  const editor = one("[data-draft]", dialog);
  if (!editor || !(editor.dataset.draft in sessionStorage)) return;
  editor.value = sessionStorage[editor.dataset.draft];
  editor.previousElementSibling.hidden = false;
}

function say(message) {
  one("span", toast).textContent = message;
  one("button", toast).hidden = !lastDecision;
  toast.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.hidden = true), TOAST_MS);
}

// Acting

/** One at a time: what is asked for meanwhile is dropped, since it was aimed at a page that may change. */
async function whileBusy(work) {
  if (main.ariaBusy) return;
  main.ariaBusy = "true";
  try {
    await work();
  } finally {
    main.ariaBusy = null;
  }
  pulse();
}

/** Returns the answer of an action that was carried out. A preview or a refusal is shown instead. */
async function post(address, body, form) {
  const headers = { "Content-Type": "application/x-www-form-urlencoded" };
  const response = await request(address, { method: "POST", headers, body });
  if (response.headers.get("content-type") === "application/json") return response.json();
  const content = await contentOf(response);
  if (response.ok || !form) return openDialog(content);
  // What was typed stays, under the reason why it was not taken.
  one(".problem", form)?.remove();
  form.lastElementChild.before(content);
}

function act(address, body = "", form = null) {
  return whileBusy(async () => {
    lastDecision = null;
    const answer = await post(address, body, form);
    if (!answer) return;
    sessionStorage.removeItem(one("[data-draft]", dialog)?.dataset.draft);
    dialog.close();
    await (answer.verdict ? settle(answer) : answer.next ? visit(answer.next) : redraw());
    say(answer.message);
    if (answer.details) openDialog(await contentOf(new Response(answer.details, { headers: { "content-type": "text/html" } })));
  });
}

function mark(card, verdict) {
  card.classList.toggle("settled", Boolean(verdict));
  one(".buttons", card).dataset.verdict = verdict;
}

async function swap(card, address) {
  const response = await request(address);
  if (!response.ok) return null;
  const next = (await contentOf(response)).firstElementChild;
  card.replaceWith(next);
  return next;
}

/** Decided cards stay where they are, and the outline goes on to the next that is open. */
async function settle({ decided, verdict, rest }) {
  const cards = all(CARDS).filter((each) => decided.includes(each.dataset.id));
  const part = cards[0] && all(".part", cards[0]).indexOf(one(".current"));
  const left = rest && cards[0] && (await swap(cards[0], `/review/card?id=${rest}&alone=1`));
  if (["Accepted", "Rejected"].includes(verdict) && decided.length) lastDecision = { decided, cards, left };
  if (left) return select(all(".part", left)[part] ?? left);
  for (const card of cards) mark(card, verdict);
  const places = all(CARDS);
  const after = places.slice(Math.max(0, places.indexOf(one(".current")?.closest(CARDS))));
  const next = after.find((each) => each.matches(OPEN_CARDS));
  // The mouse scrolls for itself, and a click must find the page as the last one left it.
  select(next ?? one(OPEN_CARDS), { scroll: usesKeys });
}

function undo() {
  return whileBusy(async () => {
    if (!lastDecision) return;
    const { decided, cards, left } = lastDecision;
    lastDecision = null;
    const answer = await post("/review/reopen", new URLSearchParams({ id: decided.join(" ") }));
    if (!answer) return;
    if (left?.isConnected) left.replaceWith(cards[0]);
    for (const card of cards) mark(card, "");
    await (cards[0]?.isConnected ? select(cards[0]) : redraw());
    say(answer.message);
  });
}

// The card or hunk that the keys work on

function select(element, { scroll = true } = {}) {
  for (const each of all(".current")) each.classList.remove("current");
  if (!element) return;
  element.classList.add("current");
  if (!scroll) return;
  element.focus({ preventScroll: true });
  element.scrollIntoView({ block: element.offsetHeight > innerHeight * 0.8 ? "start" : "nearest" });
}

function move(selector, step) {
  const places = all(selector);
  const index = places.indexOf(one(".current")?.closest(selector));
  select(places[Math.max(0, Math.min(index + step, places.length - 1))]);
}

function pressKey(key) {
  const current = one(".current");
  const wanted = `[data-key="${CSS.escape(key)}"]`;
  // A key for a hunk must never fall through to its whole file, or to a neighbour.
  const own = [current, current?.closest(CARDS), current?.closest(".run")].map((each) => each && one("header", each));
  const places = [...own, one("#top"), one(".heading")];
  const button = places.map((place) => place && one(wanted, place)).find(Boolean);
  if (button && getComputedStyle(button).visibility === "visible") button.click();
}

const KEYS = {
  j: () => move(CARDS, 1),
  k: () => move(CARDS, -1),
  n: () => move(".part", 1),
  p: () => move(".part", -1),
  u: undo,
  g: showNews,
  "/": async () => {
    if (!one("[type=search]")) await visit("/notes");
    one("[type=search]").focus();
  },
};

// Keeping up

async function pulse() {
  const page = main.firstElementChild;
  if (!one("[data-screen], .problem", main)) return;
  const { screen = "", newest = "", version } = page.dataset;
  const shown = all(".change:not(.settled)");
  const asked = new URLSearchParams({ screen, newest, shown: shown.map((each) => each.dataset.id).join(" ") });
  const response = await request(`/review/pulse?${asked}`);
  if (!response.ok) return warn((await contentOf(response)).querySelector("p")?.textContent ?? STOPPED);
  const hadTrouble = !trouble.hidden;
  warn("");
  const now = await response.json();
  Object.assign(one("#waiting"), { textContent: now.waiting.toLocaleString("en"), hidden: !now.waiting });
  if (page !== main.firstElementChild || main.ariaBusy) return;
  if (hadTrouble && page.matches(".problem")) return redraw();
  for (const card of shown.filter((each) => now.stale.includes(each.dataset.id) && each.matches(OPEN_CARDS))) {
    card.classList.add("stale");
    mark(card, "Out of date");
  }
  const isDone = one(CARDS) && !one(OPEN_CARDS);
  const isOutdated = one(".stale") || (version && version !== now.version);
  const more = now.waiting ? `${now.waiting.toLocaleString("en")} more to review` : "All is decided";
  one("span", news).textContent = now.later ? `${now.later.toLocaleString("en")} new` : isOutdated ? "This has changed" : more;
  news.hidden = !(now.later || isOutdated || isDone);
}

function showNews() {
  const { fresh } = main.firstElementChild.dataset;
  if (!news.hidden) whileBusy(() => visit(one(".stale") && fresh ? fresh : fresh ? "/" : here()));
}

async function keepUp() {
  if (!document.hidden) await pulse().catch(() => {});
  setTimeout(keepUp, PULSE_MS);
}

// Events

document.addEventListener("click", async (event) => {
  const target = event.target.closest("a[href], button");
  // The second click of a double click lands on whatever the first has put there.
  if (target && event.detail > 1) return event.preventDefault();
  if (event.detail) usesKeys = false;
  const place = event.target.closest(`.part, ${CARDS}`);
  if (place) select(place, { scroll: false });
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  const { post, get, opens, closes, more, card } = target.dataset;
  if (target.form && closes === undefined) return;
  event.preventDefault();
  if (target.matches("a")) visit(target.getAttribute("href"));
  else if (target.id === "undo") undo();
  else if (target.id === "show-news") showNews();
  else if (post) act(post);
  else if (card) whileBusy(async () => select(await swap(place, card), { scroll: false }));
  else if (get) openDialog(await contentOf(await request(get)));
  else if (more) target.parentElement.replaceWith(await contentOf(await request(more)));
  else if (opens !== undefined) openDialog(target.nextElementSibling.content.cloneNode(true));
  else if (closes !== undefined) dialog.close();
  else if (target.id === "sign-out") {
    await request("/session/end", { method: "POST" });
    delete localStorage.session;
    sessionStorage.clear();
    showSignedOut();
  }
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target;
  const [address, typed] = [form.getAttribute("action"), new URLSearchParams(new FormData(form))];
  if (form.method === "post") act(address, `${form.dataset.fields ?? ""}&${typed}`, form);
  else visit(`${address}?${typed}`);
});

document.addEventListener("input", ({ target }) => {
  if (target.dataset.draft) sessionStorage[target.dataset.draft] = target.value;
});

document.addEventListener("reset", ({ target }) => {
  sessionStorage.removeItem(one("[data-draft]", target).dataset.draft);
  one(".notice", target).hidden = true;
});

document.addEventListener("keydown", (event) => {
  usesKeys = true;
  // Held down, Enter would press whatever it has just opened.
  if (event.repeat && event.key === "Enter" && !event.target.matches("textarea")) return event.preventDefault();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form?.requestSubmit();
  const isTyping = dialog.open || event.target.matches("input, textarea, select");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || event.key.length > 1 || event.key === " ") return;
  // Holding a key down may move, but never decides.
  if (event.repeat && !"jknp".includes(event.key)) return;
  event.preventDefault();
  (KEYS[event.key] ?? pressKey)(event.key);
});

document.addEventListener("toggle", ({ target }) => target.open && target.dataset.load && load(target), true);
dialog.addEventListener("close", () => dialog.open || dialog.replaceChildren());
addEventListener("unhandledrejection", (event) => event.reason instanceof Refused && event.preventDefault());
addEventListener("popstate", async () => {
  await signIn();
  visit(here(), { isNew: false });
});

await signIn();
await visit(here(), { isNew: false }).catch(() => {});
keepUp();
