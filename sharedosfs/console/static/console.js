// The server draws every screen. This holds the session, fetches screens into the page, and works the keys.
//
// Templates ask for behaviour with attributes:
//   data-post, data-get  a button that sends a request; HTML in answer opens in the dialog
//   data-opens           a button that opens the <template> after it in the dialog
//   data-load            its last child is fetched, at once or when it is opened
//   data-key             the key that presses it

const PULSE_MS = 1500;
const RECOUNT_MS = 400;
const TOAST_MS = 6000;
// A change that has only just appeared cannot be what a click or a key was meant for.
const UNSEEN_MS = 700;
const STOPPED = "The console does not answer. Start mountctl console again, and open the address that it prints.";

const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const [main, dialog, toast, trouble] = ["main", "dialog", "#toast", "#trouble"].map((each) => one(each));
const here = () => location.pathname + location.search;

let drawings = 0;
let toastTimer;
let unseenUntil = 0;
const undoable = [];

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
  toast.hidden = one("#waiting").hidden = true;
  main.replaceChildren(one("#signed-out").content.cloneNode(true));
}

function warn(message) {
  trouble.textContent = message;
  trouble.hidden = !message;
}

// Drawing

async function draw(address, { isWanted = () => true, before = () => {} } = {}) {
  const drawing = ++drawings;
  const response = await request(address);
  const content = await contentOf(response);
  if (drawing !== drawings || !isWanted(response)) return false;
  before(response);
  main.replaceChildren(content);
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
  if (!(await draw(address, { before }))) return;
  dialog.close();
  scrollTo(0, 0);
  select(one(".change"), { scroll: false });
  fillIn(main);
}

/** Draw the same screen again, with what was open still open and what was in view still there. */
async function redraw(isWanted) {
  const isOpen = new Map(all("details[data-load]", main).map((each) => [each.dataset.load, each.open]));
  let anchor, top, current;
  const before = () => {
    current = currentPlace();
    anchor = all(".change").find((each) => each.getBoundingClientRect().bottom > 0);
    top = anchor?.getBoundingClientRect().top;
  };
  if (!(await draw(here(), { isWanted, before }))) return;
  const anchorNow = anchor && changeWithId(anchor.dataset.id);
  if (anchorNow) scrollBy(0, anchorNow.getBoundingClientRect().top - top);
  const change = changeWithId(current.id);
  select(change && (all(".part", change)[current.part] ?? change), { scroll: false });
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
}

function say(message) {
  one("span", toast).textContent = message;
  one("button", toast).hidden = !undoable.length;
  toast.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.hidden = true), TOAST_MS);
}

// Acting

async function act(address, body = "", form = null) {
  if (main.ariaBusy || performance.now() < unseenUntil) return;
  main.ariaBusy = "true";
  try {
    const headers = { "Content-Type": "application/x-www-form-urlencoded" };
    const response = await request(address, { method: "POST", headers, body });
    if (response.headers.get("content-type") === "application/json") return await finish(await response.json());
    const content = await contentOf(response);
    if (response.ok || !form) openDialog(content);
    else {
      // What was typed stays, under the reason why it was not taken.
      one(".problem", form)?.remove();
      form.lastElementChild.before(content);
    }
    if (response.status === 409 && !one("[data-one-change]")) await redraw();
  } finally {
    main.ariaBusy = null;
  }
}

async function finish({ message, details, undo, rest, then }) {
  const { index, part } = currentPlace();
  dialog.close();
  if (undo) undoable.push(undo);
  if (one("[data-one-change]")) then = rest ? `/review/change?id=${rest}` : "/";
  await (then ? visit(then) : redraw());
  const left = changeWithId(rest);
  const next = left ? (all(".part", left)[part] ?? left) : (all(".change")[index] ?? all(".change").at(-1));
  if (!then && !one(".current")) select(next);
  say(message);
  one("button", toast).hidden = !undo;
  if (details) openDialog(await contentOf(new Response(details, { headers: { "content-type": "text/html" } })));
  pulse();
}

function undo() {
  if (undoable.length && !main.ariaBusy) act("/review/reopen", new URLSearchParams({ id: undoable.pop() }));
}

// The change or hunk that the keys work on

const changeWithId = (id) => all(".change").find((each) => each.dataset.id === id);

function currentPlace() {
  const change = one(".current")?.closest(".change");
  const part = change ? all(".part", change).indexOf(one(".current")) : -1;
  return { id: change?.dataset.id, index: all(".change").indexOf(change), part };
}

function select(element, { scroll = true } = {}) {
  one(".current")?.classList.remove("current");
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
  const own = [current, current?.closest(".change"), current?.closest(".night")].map((each) => each && one("header", each));
  const places = [...own, one("#top"), one(".heading")];
  places.map((place) => place && one(wanted, place)).find(Boolean)?.click();
}

const KEYS = {
  j: () => move(".change", 1),
  k: () => move(".change", -1),
  n: () => move(".part", 1),
  p: () => move(".part", -1),
  u: undo,
  "/": async () => {
    if (!one("[type=search]")) await visit("/notes");
    one("[type=search]").focus();
  },
};

// Keeping up

async function pulse() {
  if (!one("[data-screen], .problem", main)) return;
  const response = await request("/review/pulse");
  if (!response.ok) return warn((await contentOf(response)).querySelector("p")?.textContent ?? STOPPED);
  const hadTrouble = !trouble.hidden;
  warn("");
  const { version, waiting } = await response.json();
  Object.assign(one("#waiting"), { textContent: waiting.toLocaleString("en"), hidden: !waiting });
  const shown = main.firstElementChild.dataset.version;
  const isIdle = () => !dialog.open && !main.ariaBusy && !getSelection().toString();
  if (!isIdle() || !(shown ? shown !== version : hadTrouble)) return;
  const ids = () => all(".change").map((each) => each.dataset.id).join();
  const before = ids();
  await redraw((answer) => answer.ok && isIdle());
  if (ids() !== before) unseenUntil = performance.now() + UNSEEN_MS;
}

async function keepUp() {
  if (!document.hidden) await pulse().catch(() => {});
  setTimeout(keepUp, PULSE_MS);
}

// Events

document.addEventListener("click", async (event) => {
  const place = event.target.closest(".part, .change");
  if (place) select(place, { scroll: false });
  const target = event.target.closest("a[href], button");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  const { post, get, opens, closes, more } = target.dataset;
  if (target.form && closes === undefined) return;
  event.preventDefault();
  if (target.matches("a")) visit(target.getAttribute("href"));
  else if (target.id === "undo") undo();
  else if (post) act(post);
  else if (get) openDialog(await contentOf(await request(get)));
  else if (more) target.parentElement.replaceWith(await contentOf(await request(more)));
  else if (opens !== undefined) openDialog(target.nextElementSibling.content.cloneNode(true));
  else if (closes !== undefined) dialog.close();
  else if (target.id === "sign-out") {
    await request("/session/end", { method: "POST" });
    delete localStorage.session;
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

document.addEventListener("keydown", (event) => {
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
