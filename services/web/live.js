// Keeps a page current: fetches it again, and swaps in the parts marked data-live that have changed.
(() => {
  const notice = document.getElementById("notice"), pause = document.getElementById("pause");
  const shown = new Map([...document.querySelectorAll("[data-live]")].map(part => [part.id, part.innerHTML]));
  let updated = new Date(), paused = false;

  const inUse = part => part.contains(document.activeElement) && document.activeElement.matches(":focus-visible") ||
    !getSelection().isCollapsed && getSelection().containsNode(part, true);

  function swap(fresh) {
    const part = document.getElementById(fresh.id), html = fresh.innerHTML;
    if (!part || shown.get(part.id) === html || inUse(part)) return;
    const opened = new Map([...part.querySelectorAll("details[id]")].map(details => [details.id, details.open]));
    for (const details of fresh.querySelectorAll("details[id]")) details.open = opened.get(details.id) ?? details.open;
    shown.set(part.id, html);
    part.replaceChildren(...fresh.childNodes);
  }

  async function update() {
    try {
      const response = await fetch(location.href, {signal: AbortSignal.timeout(20000)});
      if (!response.ok) throw new Error(response.status === 401 ? "Reload the page to sign in." : "The server answers " + response.status + ".");
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      page.querySelectorAll("[data-live]").forEach(swap);
      document.title = page.title;
      updated = new Date();
      notice.textContent = "";
    } catch (error) {
      const reason = error.constructor === Error ? error.message : "The server cannot be reached.";
      notice.textContent = "Out of date: this is how things stood at " + updated.toLocaleTimeString() + ". " + reason;
    }
  }

  function again() {
    setTimeout(async () => {
      if (!paused && !document.hidden) await update();
      again();
    }, document.querySelector(".pending") ? 1000 : 5000);
  }

  pause.hidden = false;
  pause.onclick = () => {
    paused = !paused;
    pause.textContent = paused ? "Resume updates" : "Pause updates";
    notice.textContent = paused ? "Paused: this is how things stood at " + updated.toLocaleTimeString() + "." : "";
  };
  again();
})();
