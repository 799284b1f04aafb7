// Opens findings, and draws everything again when the width, the theme or the medium changes.
const cards = Array.from(document.querySelectorAll(".finding"));

function drawFinding(index) {
  if (cards[index].open && data.charts[index]) drawCharts(cards[index], data.charts[index]);
}

function drawAll() {
  cards.forEach((_, index) => drawFinding(index));
  drawMaps();
}

function openFinding(hash) {
  const card = cards.find((each) => "#" + each.id === hash);
  if (!card) return;
  card.open = true;
  card.scrollIntoView({ block: "start" });
  card.querySelector("summary").focus({ preventScroll: true });
}

function setPrinting(isPrinting) {
  const root = document.documentElement;
  if (root.classList.contains("printing") === isPrinting) return;
  root.classList.toggle("printing", isPrinting);
  for (const details of document.querySelectorAll("details")) {
    if (isPrinting) details.wasOpen = details.open;
    details.open = isPrinting || details.wasOpen;
  }
  drawAll();
}

cards.forEach((card, index) => card.addEventListener("toggle", () => drawFinding(index)));
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#finding-']");
  if (!link) return;
  event.preventDefault();
  openFinding(link.hash);
});
addEventListener("hashchange", () => openFinding(location.hash));
addEventListener("beforeprint", () => setPrinting(true));
addEventListener("afterprint", () => setPrinting(false));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);

drawAll();
openFinding(location.hash);

// A phone's address bar changes the height as the page scrolls. Only the width matters.
let drawnWidth = document.body.clientWidth;
new ResizeObserver(() => {
  if (document.body.clientWidth === drawnWidth) return;
  drawnWidth = document.body.clientWidth;
  requestAnimationFrame(drawAll);
}).observe(document.body);
