// Keeps the page current, and filters while you type. Without scripts, the links and form do.
const form = document.querySelector("form");
let latest = 0;

async function update() {
  const request = ++latest;
  let fresh = null;
  try {
    const reply = await fetch(location.origin + location.pathname + location.search);
    if (reply.ok) fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  } catch {
    // The banner says so.
  }
  if (request !== latest) return;
  document.getElementById("offline").hidden = fresh !== null;
  for (const part of fresh?.querySelectorAll("[data-live]") ?? []) {
    document.getElementById(part.id).replaceWith(part);
  }
}

let typing;
form.addEventListener("input", () => {
  history.replaceState(null, "", "?" + new URLSearchParams(new FormData(form)));
  clearTimeout(typing);
  typing = setTimeout(update, 200);
});

(function poll() {
  const inUse = () => !getSelection().isCollapsed || document.activeElement.closest("[data-live]");
  setTimeout(() => (document.hidden || inUse() ? poll() : update().then(poll)), 5000);
})();
