// Every page works without this script. It adds confirmations, guards against double clicks, keeps
// the reader's place across a change, and carries long work on from page to page.

const outcomeParameters = ["did", "named", "count", "last", "left"];
const doubleClickMs = 500;

// Neither a reload nor a bookmark should repeat a notice or a POST. The address is relative, because
// an absolute one is refused if the page's own has credentials in it.
const here = new URL(location.href);
for (const name of outcomeParameters) here.searchParams.delete(name);
here.searchParams.sort();
history.replaceState(null, "", "./" + here.pathname.split("/").pop() + here.search + here.hash);

// The second half of a double click may land on the same button, or on the one that has taken its
// place on the next page. So nothing is posted for a moment after a post, or after its answer.
let settled;
function settle(milliseconds) {
  document.body.classList.add("settling");
  clearTimeout(settled);
  settled = setTimeout(() => document.body.classList.remove("settling"), milliseconds);
}
if (document.querySelector("#outcome, .refusal")) settle(doubleClickMs);

document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form[method=post] button")) event.preventDefault();
});

document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  const question = event.submitter?.dataset.confirm;
  if (document.body.classList.contains("settling") || (question && !confirm(question))) {
    event.preventDefault();
    return;
  }
  settle(4 * doubleClickMs);
  withStorage((storage) => storage.setItem("fenceq-scroll", scrollY));
});

// A browser may forbid storage, and then the page just starts at its top.
function withStorage(use) {
  try {
    use(sessionStorage);
  } catch {}
}

const outcome = document.getElementById("outcome");
if (outcome) {
  const close = document.getElementById("close");
  close.hidden = false;
  close.onclick = () => outcome.remove();
}
withStorage((storage) => {
  const place = storage.getItem("fenceq-scroll");
  storage.removeItem("fenceq-scroll");
  // A refusal is at the top, and has to be seen.
  if (place && outcome && !document.querySelector(".refusal")) scrollTo(0, Number(place));
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.ctrlKey && !event.metaKey && !event.target.matches("input, select")) {
    event.preventDefault();
    document.getElementById("find").select();
  }
});

// A bulk action and a long search take many requests. Going back must not start them again.
const next = document.querySelector("[data-continue]");
if (next && performance.getEntriesByType("navigation")[0]?.type !== "back_forward") {
  next.hidden = true;
  if (next.form) next.form.requestSubmit(next);
  else location.replace(next.getAttribute("href"));
}
