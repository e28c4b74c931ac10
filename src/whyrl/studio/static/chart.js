// Shows the values under the pointer, which it works out from the points that the server drew.
const tip = Object.assign(document.createElement("div"), { id: "tip", hidden: true });
document.body.append(tip);

const format = value => value.toLocaleString("en", { maximumSignificantDigits: 4 });

export function followPointer(event) {
  const chart = event.target.closest?.(".chart");
  tip.hidden = !chart;
  if (!chart) return;
  const [left, right, bottom, top] = chart.dataset.bounds.split(" ").map(Number);
  const box = chart.getBoundingClientRect();
  const x = (100 * (event.clientX - box.left)) / box.width;
  tip.replaceChildren(...[...chart.querySelectorAll("g")].map(line => {
    const nearest = [...line.querySelector("polyline").points].reduce((a, b) => (Math.abs(b.x - x) < Math.abs(a.x - x) ? b : a));
    const row = document.createElement("div");
    row.appendChild(document.createElement("span")).className = `swatch ${line.getAttribute("class")}`;
    const [step, value] = [left + (nearest.x / 100) * (right - left), top - (nearest.y / 100) * (top - bottom)];
    row.append(`${line.dataset.label}: ${format(Math.abs(value) < 1e-5 * (top - bottom) ? 0 : value)} near step ${format(Math.round(step))}`);
    return row;
  }));
  tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
  tip.style.top = `${event.clientY + 14}px`;
}
