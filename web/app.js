// The two views, and the settings.
import { request, store, stored } from "./api.js";
import { notify, startChat } from "./chat.js";
import { byId } from "./dom.js";
import { drawStatus } from "./status.js";

let timer;

async function refreshStatus() {
  clearTimeout(timer);
  try {
    drawStatus(byId("status-view"), await (await request("status")).json());
  } catch (failure) {
    byId("status-view").textContent = failure.message;
    if (failure.status === 401) return notify(failure.message, true);
  }
  clearTimeout(timer);
  if (location.hash === "#status") timer = setTimeout(refreshStatus, 1000);
}

function showView() {
  const view = location.hash === "#status" ? "status" : "chat";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
    byId(`${link.hash.slice(1)}-view`).hidden = !link.ariaCurrent;
  }
  refreshStatus();
}

function isToolList(text) {
  try {
    return !text.trim() || Array.isArray(JSON.parse(text));
  } catch {
    return false;
  }
}

function startSettings() {
  const form = byId("settings").querySelector("form");
  const { tools } = form.elements;
  tools.oninput = () => tools.setCustomValidity(isToolList(tools.value) ? "" : "This is not a JSON array.");
  form.onsubmit = () => store("settings", Object.fromEntries(new FormData(form)));
  byId("open-settings").onclick = () => {
    form.reset();
    for (const [name, value] of Object.entries(stored("settings", {}))) form.elements[name].value = value;
    tools.oninput();
    byId("settings").showModal();
  };
}

addEventListener("hashchange", showView);
startSettings();
startChat();
showView();
