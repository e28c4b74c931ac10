// Connects the pages' elements to navigation. Every page is drawn by the server, from its address.
import { followPointer } from "./chart.js";
import { go, isLoading, post, toast, withParameters } from "./navigation.js";
import { moveFocus } from "./board.js";

const on = (type, selector, handler) =>
  document.addEventListener(type, event => {
    const element = event.target.closest?.(selector);
    if (element) handler(element, event);
  });
const filled = form => [...new FormData(form)].filter(([, value]) => value !== "");
const addressOf = form => `${form.getAttribute("action")}?${new URLSearchParams(filled(form))}`;

on("click", "a[data-swap][href]", async (link, event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const { move, reveal, key } = link.dataset;
  const group = link.closest("#board, #moves");
  if ((move || key) && isLoading()) return; // The link belongs to a position that has been left.
  if (move) link.classList.add("played");
  await go(link.getAttribute("href"), { push: true });
  if (move) (document.querySelector(`[data-move="${move}"]`) ?? group).focus({ preventScroll: true });
  if (reveal) document.getElementById(reveal)?.scrollIntoView({ behavior: "smooth", block: "nearest" });
});

on("submit", "form[method=post], form[data-url], form[data-live]", (form, event) => {
  event.preventDefault();
  if (form.getAttribute("method")) post(form);
  else go(form.dataset.url ? withParameters(form.dataset.url, new FormData(form)) : addressOf(form), { push: true });
});

let typing;
on("input", "form[data-live]", (form, { target }) => {
  if (target.dataset.all)
    for (const box of form.querySelectorAll(`[type=checkbox][name=${target.dataset.all}]`)) box.checked = target.checked;
  clearTimeout(typing);
  if (target.matches("select, [type=checkbox]")) go(addressOf(form));
  else typing = setTimeout(() => go(addressOf(form)), 200);
});
on("submit", "form[data-live]", () => clearTimeout(typing));

on("input", "input[data-url], select[data-url]", control =>
  go(withParameters(control.dataset.url, [[control.name, control.value]])),
);

on("click", "[data-copy]", async button => {
  await navigator.clipboard.writeText(document.getElementById(button.dataset.copy).textContent);
  toast("Copied.");
});

on("click", "#theme", () => {
  const root = document.documentElement;
  const isDark = (root.dataset.theme || (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  root.dataset.theme = isDark ? "light" : "dark";
  document.cookie = `whyrl-theme=${root.dataset.theme}; path=/; max-age=31536000; samesite=strict`;
});

on("keydown", "body", (_, event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea, select")) return;
  document.querySelector(`[data-key="${CSS.escape(event.key)}"]`)?.click();
  moveFocus(event);
});

document.addEventListener("pointermove", followPointer);
