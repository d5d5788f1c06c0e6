// Keeps a live page fresh. Whenever any page's figures are old, it says how old, and why.

const intervalMs = 5000;
const timeoutMs = 20000;
const liveOldAfterMs = 12000; // two refreshes have not come
const listOldAfterMs = 30000;

const byID = (id) => document.getElementById(id);
const content = () => byID("content");
const isLive = () => "live" in content().dataset;
const toggle = document.querySelector("#refresh input");

let readAt = Date.now(); // not performance.now(), which may stand still while a laptop sleeps
let hindrance = null; // why the last refresh changed nothing: { why, failed }

function ageInWords(milliseconds) {
  const seconds = Math.floor(milliseconds / 1000);
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  return `${Math.floor(seconds / 3600)} h`;
}

function showAge() {
  const age = Date.now() - readAt;
  const isOld = hindrance !== null || age > (isLive() ? liveOldAfterMs : listOldAfterMs);
  byID("stale").hidden = !(isOld && "figures" in content().dataset);
  byID("stale").className = hindrance?.failed ? "notice bad" : "notice paused";
  byID("stale-age").textContent = `These figures are ${ageInWords(age)} old.`;
  // A screen reader announces each change of this text.
  const why = hindrance?.why ?? "";
  if (byID("stale-why").textContent !== why) byID("stale-why").textContent = why;
}

// A finger leaves :hover behind on whatever it has tapped.
let pointerType = "";
for (const type of ["pointermove", "pointerdown"]) {
  document.addEventListener(type, (event) => (pointerType = event.pointerType));
}

// Replacing the content would lose a selection or a click, or swap the button under the pointer for another.
function reasonToWait() {
  const selection = getSelection();
  if (!selection.isCollapsed && selection.containsNode(content(), true)) return "Refreshing waits while text is selected.";
  if (pointerType === "mouse" && content().querySelector("button:hover")) return "Refreshing waits while you point at a button.";
  if (content().querySelector("a:active, button:active")) return "Refreshing waits while you press a link or a button.";
  return null;
}

// A link or a button is known again by its form and where it leads, and among its like by its turn.
function identity(element) {
  const form = element.form;
  const subject = form?.querySelector("[name=name], [name=id]")?.value ?? form?.getAttribute("action");
  return [element.tagName, subject, element.getAttribute("href") ?? element.value].join("\n");
}
const alike = (name) => [...content().querySelectorAll("a, button, pre")].filter((element) => identity(element) === name);

// A button that a refresh leaves looking the same still names the job as it was when that button first
// appeared. Or else a forgotten tab would send a delivery again. Cancel means the same in any attempt.
const firstRevisions = new Map();
function rememberRevisions() {
  for (const { value, form } of content().querySelectorAll("form:has([name=revision]) button:not([value=cancel])")) {
    const key = `${value} ${form.elements.id.value}`;
    if (!firstRevisions.has(key)) firstRevisions.set(key, form.elements.revision.value);
  }
}
document.addEventListener("formdata", ({ formData }) => {
  const revision = firstRevisions.get(`${formData.get("do")} ${formData.get("id")}`);
  if (revision) formData.set("revision", revision);
});

function replaceContent(page) {
  rememberRevisions();
  const focused = content().contains(document.activeElement) ? document.activeElement : null;
  const name = focused && identity(focused);
  const turn = alike(name).indexOf(focused);
  const scrollers = () => [...content().querySelectorAll("pre, .rows")];
  const places = scrollers().map((element) => [element.scrollLeft, element.scrollTop]);

  if (!("figures" in content().dataset)) {
    // An error page knows neither its database nor its tab.
    for (const id of ["tabs", "where"]) byID(id).replaceWith(page.getElementById(id));
  }
  document.title = page.title;
  content().replaceWith(page.getElementById("content"));

  scrollers().forEach((element, i) => places[i] && element.scrollTo(...places[i]));
  if (focused) (alike(name)[turn] ?? byID("main")).focus({ preventScroll: true });
}

async function refresh() {
  const askedAt = Date.now();
  let response, page;
  try {
    // Not location.href or a relative address: fetch refuses one that has credentials in it.
    response = await fetch(location.origin + location.pathname + location.search, { signal: AbortSignal.timeout(timeoutMs) });
    page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    return { why: "The dashboard cannot be reached.", failed: true };
  }
  // An error replaces an older error, but never figures.
  if (!page.getElementById("content") || (!response.ok && "figures" in content().dataset)) {
    return { why: page.getElementById("problem")?.textContent ?? "The page could not be refreshed.", failed: true };
  }
  const why = reasonToWait();
  if (why) return { why, failed: false };
  replaceContent(page);
  readAt = askedAt;
  return null;
}

async function keepFresh() {
  while (isLive()) {
    byID("refresh").hidden = false;
    byID("retrying")?.removeAttribute("hidden");
    await new Promise((resolve) => {
      setTimeout(resolve, intervalMs);
      document.onvisibilitychange = toggle.onchange = resolve;
    });
    if (!toggle.checked) hindrance = { why: "Refreshing is off.", failed: false };
    else if (!document.hidden) hindrance = await refresh();
    showAge();
  }
  byID("refresh").hidden = true;
}

setInterval(showAge, 1000);
keepFresh();
