// Conversations: sending, stopping, retrying, and keeping them.
import { store, stored, streamChat } from "./api.js";
import { byId, element } from "./dom.js";
import { addChunk, drawMessage } from "./message.js";

const fresh = () => ({ id: Date.now(), messages: [] });
let chat = stored("chats", [])[0] ?? fresh();
let running = null;

export function notify(text, failure = false) {
  byId("notice").textContent = text;
  byId("notice").classList.toggle("failure", failure);
}

// Read anew each time, so that another tab's conversations are not lost.
const otherChats = () => stored("chats", []).filter(({ id }) => id !== chat.id);

function save() {
  try {
    store("chats", chat.messages.length ? [chat, ...otherChats()] : otherChats());
  } catch {
    notify("The browser has no room to keep this conversation; delete an older one.", true);
  }
}

function unansweredCall() {
  const last = chat.messages.findLastIndex(({ role }) => role !== "tool");
  return chat.messages[last]?.tool_calls?.[chat.messages.length - 1 - last];
}

function draw() {
  const title = ({ messages }) => messages[0]?.content.slice(0, 60) ?? "New conversation";
  byId("chats").replaceChildren(...[chat, ...otherChats()].map((one) => element("option", { value: one.id }, title(one))));
  byId("messages").replaceChildren(...chat.messages.map((message) => drawMessage(message)));
  byId("messages").scrollTop = byId("messages").scrollHeight;
  const call = running ? null : unansweredCall();
  byId("text").placeholder = call ? `The result of ${call.function.name}` : "Message";
  byId("stop").hidden = !running;
  byId("send").hidden = Boolean(running);
  byId("retry").disabled = Boolean(running) || !chat.messages.length;
  for (const id of ["chats", "new", "delete"]) byId(id).disabled = Boolean(running);
}

function requestBody() {
  const { system, thinking, temperature, max_tokens: most, tools } = stored("settings", {});
  const history = chat.messages.map(({ about, ...message }) => message);
  return {
    messages: system ? [{ role: "system", content: system }, ...history] : history,
    enable_thinking: thinking ? thinking === "on" : null,
    temperature: temperature ? Number(temperature) : null,
    max_tokens: most ? Number(most) : null,
    tools: tools?.trim() ? JSON.parse(tools) : null,
    reasoning_format: "deepseek",
    return_progress: true,
  };
}

async function answer() {
  const body = requestBody();
  const reply = { role: "assistant", content: "", reasoning_content: "", about: {} };
  running = new AbortController();
  chat.messages.push(reply);
  draw();
  notify("Waiting for the model…");
  const log = byId("messages");
  const article = log.lastChild;
  let frame = 0;
  try {
    for await (const chunk of streamChat(body, running.signal)) {
      const progress = chunk.prompt_progress;
      if (progress) notify(progress.processed < progress.total ? `Reading: ${progress.processed} of ${progress.total} tokens` : "");
      addChunk(reply, chunk);
      frame ||= requestAnimationFrame(() => {
        const follows = log.scrollHeight - log.scrollTop - log.clientHeight < 60;
        drawMessage(reply, article);
        if (follows) log.scrollTop = log.scrollHeight;
        frame = 0;
      });
    }
  } catch (failure) {
    reply.about.finish = "stopped";
    notify(running.signal.aborted ? "" : failure.message, true);
    if (!reply.content && !reply.reasoning_content && !reply.tool_calls) chat.messages.pop();
  }
  running = null;
  save();
  draw();
  byId("text").focus();
}

function send(event) {
  event.preventDefault();
  const content = byId("text").value;
  if (running || !content.trim()) return;
  const call = unansweredCall();
  chat.messages.push(call ? { role: "tool", tool_call_id: call.id, content } : { role: "user", content });
  byId("text").value = "";
  save();
  if (unansweredCall()) draw();
  else answer();
}

function show(next) {
  chat = next;
  notify("");
  draw();
}

export function startChat() {
  byId("composer").onsubmit = send;
  byId("text").onkeydown = (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) send(event);
    if (event.key === "Escape") running?.abort();
  };
  byId("stop").onclick = () => running?.abort();
  byId("retry").onclick = () => {
    if (chat.messages.at(-1).role === "assistant") chat.messages.pop();
    answer();
  };
  byId("new").onclick = () => show(fresh());
  byId("chats").onchange = ({ target }) => show(otherChats().find(({ id }) => id === Number(target.value)) ?? chat);
  byId("delete").onclick = () => {
    if (chat.messages.length && !confirm("Delete this conversation?")) return;
    chat.messages = [];
    save();
    show(otherChats()[0] ?? fresh());
  };
  draw();
}
