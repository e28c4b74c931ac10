// Shows one step of an episode at a time. Each step is a ready template element, so no text is handled here.
const slider = document.getElementById("step");
const play = document.getElementById("play");
let timer = null;

function show(step) {
  slider.value = step; // The slider keeps it in range.
  const template = document.getElementById(`step-${slider.value}`);
  document.querySelector("main").replaceChildren(template.content.cloneNode(true));
  document.querySelector("output").textContent = `step ${slider.value}`;
}

function pause() {
  clearInterval(timer);
  timer = null;
  play.textContent = "Play";
}

function jumpTo(step) {
  pause();
  show(step);
  history.replaceState(null, "", `#${slider.value}`);
}

play.addEventListener("click", () => {
  if (timer !== null) return jumpTo(slider.value);
  if (slider.value === slider.max) show(slider.min);
  play.textContent = "Pause";
  const advance = () => (slider.value === slider.max ? pause() : show(slider.valueAsNumber + 1));
  timer = setInterval(advance, Number(document.querySelector("nav").dataset.delay));
});
slider.addEventListener("input", () => jumpTo(slider.value));
for (const button of document.querySelectorAll("[data-move], [data-jump]")) {
  const { move, jump } = button.dataset;
  button.addEventListener("click", () => jumpTo(jump ?? slider.valueAsNumber + Number(move)));
}
document.addEventListener("keydown", (event) => {
  const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (move && event.target !== slider && !event.altKey) jumpTo(slider.valueAsNumber + move);
});

const showStepInAddress = () => show(/^#\d+$/.test(location.hash) ? location.hash.slice(1) : slider.value);
window.addEventListener("hashchange", showStepInAddress);
showStepInAddress();
