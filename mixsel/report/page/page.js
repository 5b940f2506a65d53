const all = (selector) => [...document.querySelectorAll(selector)];
const slider = document.querySelector("#walk input");
const [models, captions, stops, rows] =
  [".frame", ".caption", ".stop", ".rows circle"].map((each) => all(`#walk ${each}`));

function show(at) {
  slider.value = at;
  slider.setAttribute("aria-valuetext", `k = ${models[at].dataset.k}`);
  models.forEach((frame, i) => {
    frame.toggleAttribute("hidden", i !== at);
    captions[i].hidden = i !== at;
    stops[i].classList.toggle("now", i === at);
  });
  const shades = models[at].dataset.rows;
  rows.forEach((row, i) => row.setAttribute("fill", COLOURS[shades[i]]));
}

slider?.addEventListener("input", () => show(slider.valueAsNumber));
stops.forEach((stop, i) => stop.addEventListener("click", () => show(i)));

const copy = document.getElementById("copy");
copy.hidden = !navigator.clipboard;
copy.addEventListener("click", async () => {
  await navigator.clipboard.writeText(document.getElementById("methods").textContent);
  copy.textContent = "Copied";
});
