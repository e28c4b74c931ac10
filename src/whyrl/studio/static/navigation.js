// Fetches the page of an address, and changes only what differs, so that focus and typing are not disturbed.
import { updatePlayer } from "./player.js";

const main = document.querySelector("main");
let wanted = null; // the address to fetch next
let loading = null;
let timer, toastTimer;
const sending = new WeakMap(); // the body that each form last sent, until it has been answered

export const isLoading = () => loading !== null && !loading.isPoll;

export function withParameters(address, parameters) {
  const url = new URL(address, location.href);
  for (const [name, value] of parameters) value === "" ? url.searchParams.delete(name) : url.searchParams.set(name, value);
  return url.pathname + url.search;
}

// One request at a time: while a slider is dragged, only its latest position is asked for next.
export function go(address, { push = false, isPoll = false } = {}) {
  clearTimeout(timer);
  wanted = { address, push };
  loading ??= load();
  loading.isPoll = isPoll;
  return loading;
}

async function load() {
  while (wanted) {
    const { address, push } = wanted;
    wanted = null;
    try {
      const response = await fetch(address);
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      const fresh = page.querySelector("main");
      document.getElementById("offline").hidden = Boolean(fresh);
      if (!fresh) continue;
      if (push && fresh.dataset.address !== main.dataset.address) history.pushState(null, "", fresh.dataset.address);
      document.title = page.title;
      morph(document.querySelector(".top nav"), page.querySelector(".top nav"));
      if (!wanted || document.activeElement.type === "range") morph(main, fresh);
    } catch {
      document.getElementById("offline").hidden = false;
      main.dataset.address = address;
    }
  }
  loading = null;
  settle();
}

function settle() {
  if (location.pathname + location.search !== main.dataset.address) history.replaceState(null, "", main.dataset.address);
  updatePlayer(go, withParameters);
  const delays = [...main.querySelectorAll("[data-poll]")].map(element => Number(element.dataset.poll));
  if (!document.getElementById("offline").hidden) delays.splice(0, Infinity, 1000);
  if (delays.length && !document.hidden)
    timer = setTimeout(() => go(main.dataset.address, { isPoll: true }), Math.min(...delays));
}

export async function post(form) {
  const body = JSON.stringify(Object.fromEntries(new FormData(form)));
  // A double click is sent once. A corrected form is sent even while its last answer is still being drawn.
  if (sending.get(form) === body) return;
  sending.set(form, body);
  form.ariaBusy = "true";
  try {
    const options = { method: "POST", headers: { "Content-Type": "application/json" }, body };
    const result = await (await fetch(form.getAttribute("action"), options)).json();
    if (result.error || result.message) toast(result.error ?? result.message, Boolean(result.error));
    if (result.message) form.reset();
    await go(result.go ?? main.dataset.address, { push: Boolean(result.go) });
    if (result.focus) document.getElementById(result.focus).focus();
    else if (result.go) scrollTo(0, 0);
  } catch {
    toast("The studio did not answer.", true);
  } finally {
    if (sending.get(form) === body) {
      sending.delete(form);
      form.ariaBusy = null;
    }
  }
}

export function toast(text, isError = false) {
  const element = document.getElementById("toast");
  element.textContent = text;
  element.className = isError ? "bad" : "";
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.textContent = ""), isError ? 12000 : 4000);
}

function morph(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  if (fresh.hasAttribute("data-pending")) {
    node.dataset.poll = fresh.dataset.poll; // What it shows stays until its next result is there.
    return;
  }
  const isKept = fresh.dataset.keep && fresh.dataset.keep === node.dataset.keep;
  const selected = node.localName === "select" && node.querySelector("[selected]")?.value;
  copyAttributes(node, fresh);
  if (isKept) return;
  let child = node.firstChild;
  for (const next of [...fresh.childNodes]) {
    const twin = next.id ? [...node.children].find(each => each.id === next.id) : child?.id ? null : child;
    if (twin?.nodeName !== next.nodeName || twin.dataset?.keep !== next.dataset?.keep) {
      node.insertBefore(next, child);
      continue;
    }
    while (child !== twin) {
      const skipped = child;
      child = child.nextSibling;
      node.append(skipped); // It is removed at the end, unless a later node has its id.
    }
    morph(twin, next);
    child = twin.nextSibling;
  }
  while (child) {
    const stale = child;
    child = child.nextSibling;
    stale.remove();
  }
  if (selected !== false && selected !== node.querySelector("[selected]")?.value)
    node.selectedIndex = node.querySelector("[selected]")?.index ?? 0;
}

function copyAttributes(node, fresh) {
  for (const { name } of [...node.attributes])
    if (!fresh.hasAttribute(name) && name !== "open" && name !== "aria-busy") {
      node.removeAttribute(name);
      if (name === "checked") node.checked = false;
    }
  for (const { name, value } of fresh.attributes)
    if (node.getAttribute(name) !== value) {
      node.setAttribute(name, value);
      if (name === "checked") node.checked = true;
      if (name === "value" && node.localName === "input" && node !== document.activeElement) node.value = value;
    }
}

addEventListener("popstate", () => go(location.pathname + location.search));
addEventListener("pageshow", event => event.persisted && go(main.dataset.address));
document.addEventListener("visibilitychange", () => document.hidden || go(main.dataset.address, { isPoll: true }));
settle();
