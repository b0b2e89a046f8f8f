// A double click on a form's button would make two silences, or two notes.
(() => {
  let sent = -Infinity;
  document.onsubmit = event => {
    if (event.target.method === "post" && event.timeStamp - sent < 2000) event.preventDefault();
    else sent = event.timeStamp;
  };
})();

// Keeps a page current: fetches it again, and changes in place what differs, so that focus, typed text and open details stay.
// A part marked data-live waits as a whole, and the page says so, while a change would take a selection or typed text away.
(() => {
  const notice = document.getElementById("notice"), pause = document.getElementById("pause");
  if (!pause) return;
  let updated = new Date(), paused = false, waitsFor = "";

  // identity tells a node from its siblings. A row goes by its first link, so focus follows a job and not a position.
  function identity(node) {
    if (!(node instanceof Element)) return node.nodeName;
    const owner = node.closest("form") ?? node, hidden = node.closest("form")?.querySelectorAll("[type=hidden]") ?? [];
    const link = node.matches("tr, li") ? node.querySelector("a") : node;
    return JSON.stringify([node.nodeName, node.getAttribute("id"), node.getAttribute("name"), link?.getAttribute("href"),
      owner.getAttribute("action"), ...[...hidden].map(field => field.value)]);
  }

  const twin = (element, within) => [...within.querySelectorAll(element.localName)].find(other => identity(other) === identity(element));
  const edited = field => field.options ? field.selectedIndex !== Math.max(0, [...field.options].findIndex(option => option.defaultSelected))
    : field.checked !== field.defaultChecked || !field.matches("[type=checkbox], [type=radio]") && field.value !== field.defaultValue;
  const editedIn = part => [...part.querySelectorAll("input, select, textarea")].filter(edited);

  // waits reports whether a node must stay as it is, and notes why. fresh is null if the node is to go.
  function waits(node, fresh, page) {
    if (!(node instanceof Element) || fresh && !node.matches("[data-live]")) return false;
    const selection = getSelection();
    if (editedIn(node).some(field => !twin(field, page))) {
      waitsFor = "it holds what you typed, in a form that no longer applies. Clear that to go on.";
    } else if (!selection.isCollapsed && selection.containsNode(node, true) && node.textContent !== fresh?.textContent) {
      waitsFor = "text is selected in it. Click elsewhere to go on.";
    } else {
      return false;
    }
    return true;
  }

  // patch makes node like fresh, which it leaves unchanged.
  function patch(node, fresh, page) {
    if (node.isEqualNode(fresh) || node === notice || node === pause || waits(node, fresh, page)) return;
    if (!(node instanceof Element)) {
      node.nodeValue = fresh.nodeValue;
      return;
    }
    for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
      if (name === "open" || node.getAttribute(name) === fresh.getAttribute(name)) continue;
      if (fresh.hasAttribute(name)) node.setAttribute(name, fresh.getAttribute(name));
      else node.removeAttribute(name);
    }
    const unused = new Map();
    for (const child of node.childNodes) {
      const key = identity(child);
      if (!unused.get(key)?.push(child)) unused.set(key, [child]);
    }
    const pairs = [...fresh.childNodes].map(child => [unused.get(identity(child))?.shift(), child]);
    const left = new Set([...unused.values()].flat());
    for (const child of left) if (!waits(child, null, page)) child.remove();
    let place = node.firstChild;
    for (const [old, child] of pairs) {
      while (left.has(place)) place = place.nextSibling;
      if (old && old === place) place = place.nextSibling;
      else node.insertBefore(old ?? document.importNode(child, true), place);
      if (old) patch(old, child, page);
    }
  }

  // show patches the page, and gives back the focus and the text of any field that moved or was made anew.
  function show(page) {
    const focused = document.activeElement, typed = editedIn(document.body);
    const now = element => element.isConnected ? element : twin(element, document.body);
    waitsFor = "";
    patch(document.body, page.body, page);
    for (const field of typed) if (!field.isConnected) Object.assign(now(field) ?? {}, {value: field.value, checked: field.checked});
    if (focused !== document.activeElement) now(focused)?.focus({preventScroll: true});
    document.title = page.title;
  }

  async function update() {
    try {
      const response = await fetch(location.href, {headers: {"Jobwatch-Refresh": "1"}, signal: AbortSignal.timeout(20000)});
      if (!response.ok && response.status !== 401) throw new Error("The server answers " + response.status + ".");
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      // A proxy may answer with a sign-in page of its own.
      if (!response.ok || !page.querySelector("#notice ~ #main")) throw new Error("Reload the page to sign in.");
      if (paused) return;
      show(page);
      updated = new Date();
      say(waitsFor && "Paused: a part of this page is out of date, because " + waitsFor);
    } catch (error) {
      const reason = error.constructor === Error ? error.message : "The server cannot be reached.";
      say("Out of date: this is how things stood at " + updated.toLocaleTimeString() + ". " + reason);
    }
  }

  // say leaves the same words alone, which a screen reader would read out again.
  function say(text) {
    if (notice.textContent !== text) notice.textContent = text;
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
    say(paused ? "Paused: this is how things stood at " + updated.toLocaleTimeString() + "." : "");
  };
  again();
})();
