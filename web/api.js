// Talking to the server, and keeping things in the browser. Paths are relative, so that a proxy can add a prefix.
import { byId } from "./dom.js";

export function stored(name, absent) {
  try {
    return JSON.parse(localStorage.getItem(`lagoon.1.${name}`)) ?? absent;
  } catch {
    return absent;
  }
}

export const store = (name, value) => localStorage.setItem(`lagoon.1.${name}`, JSON.stringify(value));

function askForKey() {
  const dialog = byId("key");
  dialog.returnValue = "";
  if (!dialog.open) dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      if (dialog.returnValue) store("key", dialog.querySelector("input").value.trim());
      resolve(Boolean(dialog.returnValue));
    }, { once: true });
  });
}

export async function request(path, options = {}) {
  const key = stored("key", "");
  const reply = await fetch(path, { ...options, headers: key ? { Authorization: `Bearer ${key}` } : {} });
  if (reply.status === 401 && (await askForKey())) return request(path, options);
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => null);
  throw Object.assign(new Error(body?.error?.message ?? `HTTP ${reply.status}`), { status: reply.status });
}

export async function* streamChat(body, signal) {
  const reply = await request("v1/chat/completions", { method: "POST", signal, body: JSON.stringify({ ...body, stream: true }) });
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", piece; !(piece = await reader.read()).done; ) {
    const events = (rest + piece.value).split("\n\n");
    rest = events.pop();
    for (const event of events) {
      if (event === "data: [DONE]") return;
      const chunk = JSON.parse(event.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("The connection closed before the reply was complete.");
}
