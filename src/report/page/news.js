// Offers a reload once the proxy has something new to show, and says so if the proxy has gone.

const EVERY_MS = 3000;
const notice = /** @type {HTMLElement} */ (document.getElementById("news"));
const gone = /** @type {HTMLElement} */ (document.getElementById("gone"));

async function watch() {
  if (!document.hidden) {
    const answer = await fetch(notice.dataset.url ?? "").catch(() => undefined);
    gone.hidden = answer?.ok === true;
    notice.hidden = answer?.status !== 200;
  }
  if (notice.hidden) setTimeout(watch, EVERY_MS);
}

document.getElementById("reload")?.addEventListener("click", () => {
  // An address with no step opens the latest one.
  if (location.hash.startsWith("#step")) history.replaceState(null, "", location.search);
  location.reload();
});
setTimeout(watch, EVERY_MS);
