// Plays and scrubs through the frames of an episode, which are fetched once.
const MAX_FRAMES_SHOWN_PER_SECOND = 25;
const players = new WeakMap();

export function updatePlayer(go, withParameters) {
  const element = document.querySelector(".player");
  if (!element) return;
  if (!players.has(element)) players.set(element, makePlayer(element, go, withParameters));
  players.get(element).then(follow => follow());
}

async function makePlayer(element, go, withParameters) {
  const [image, button, slider, output, readings] = ["img", "button", "input", "output", "dl"].map(tag => element.querySelector(tag));
  const { fps, frames, captions } = await (await fetch(element.dataset.frames)).json();
  const first = Number(element.dataset.first);
  let timer = null;
  let followed = element.dataset.step;

  function show() {
    const index = slider.valueAsNumber - first;
    image.src = frames[index];
    output.textContent = `step ${slider.value}`;
    readings.replaceChildren(...(captions[index] ?? []).map(([name, value]) => {
      const row = document.createElement("div");
      row.appendChild(document.createElement("dt")).textContent = name;
      row.appendChild(document.createElement("dd")).textContent = value;
      return row;
    }));
  }

  function ask() {
    followed = slider.value;
    if (element.dataset.url) go(withParameters(element.dataset.url, [["step", slider.value]]));
  }

  function pause() {
    clearInterval(timer);
    timer = null;
    button.textContent = "Play";
  }

  function play() {
    if (slider.value === slider.max) slider.value = slider.min;
    const [from, began] = [slider.valueAsNumber, performance.now()];
    button.textContent = "Pause";
    timer = setInterval(() => {
      if (!element.isConnected) return pause();
      const step = from + Math.floor((performance.now() - began) * fps / 1000);
      slider.value = step;
      if (!document.hidden) show();
      if (step < Number(slider.max) + (element.dataset.next ? fps : 0)) return;
      pause();
      if (!element.dataset.next) ask();
      else if (!document.hidden) go(element.dataset.next);
    }, 1000 / Math.min(fps, MAX_FRAMES_SHOWN_PER_SECOND));
  }

  button.addEventListener("click", () => (timer ? (pause(), ask()) : play()));
  slider.addEventListener("input", () => (pause(), show()));
  slider.addEventListener("change", ask);
  show();
  if (!element.dataset.url && !matchMedia("(prefers-reduced-motion: reduce)").matches) play();

  // Goes to the step of the address, when a link or the browser's history has changed that.
  return () => {
    if (element.dataset.step === followed) return;
    pause();
    slider.value = followed = element.dataset.step;
    show();
  };
}
