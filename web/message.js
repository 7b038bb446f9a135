// One message of a conversation, as it is shown.
import { element } from "./dom.js";
import { codeBlock, markdown } from "./markdown.js";

function summary({ timings, guards, finish }) {
  const notes = [];
  if (timings) {
    notes.push(`${timings.predicted_n} tokens at ${timings.predicted_per_second.toFixed(1)}/s`);
    notes.push(`${timings.cache_n} of ${timings.cache_n + timings.prompt_n} prompt tokens reused`);
  }
  if (finish === "length") notes.push("cut by the limit");
  if (finish === "stopped") notes.push("stopped");
  if (guards) notes.push(`guards: ${guards.join(", ")}`);
  return notes.join(" · ");
}

// The thinking's fold is kept from one drawing to the next, so that it can be opened while it streams.
export function drawMessage(message, article = element("article", { className: message.role })) {
  if (message.role !== "assistant") {
    article.replaceChildren(message.content);
    return article;
  }
  if (!article.firstChild) {
    article.append(element("details", {}, element("summary"), element("div")), element("div"), element("footer"));
  }
  const [thinking, body, footer] = article.children;
  const calls = (message.tool_calls ?? []).map(({ function: call }) => codeBlock(`Tool call: ${call.name}`, call.arguments));
  thinking.hidden = !message.reasoning_content;
  thinking.firstChild.textContent = message.content || calls.length || message.about.finish ? "Thinking" : "Thinking…";
  thinking.lastChild.textContent = message.reasoning_content;
  body.replaceChildren(...markdown(message.content), ...calls);
  footer.textContent = summary(message.about);
  return article;
}

export function addChunk(message, chunk) {
  const { delta = {}, finish_reason: finish } = chunk.choices[0] ?? {};
  message.content += delta.content ?? "";
  message.reasoning_content += delta.reasoning_content ?? "";
  for (const { index, id, function: piece } of delta.tool_calls ?? []) {
    message.tool_calls ??= [];
    message.tool_calls[index] ??= { id, type: "function", function: { name: piece.name, arguments: "" } };
    message.tool_calls[index].function.arguments += piece.arguments;
  }
  if (finish) message.about = { finish, timings: chunk.timings, guards: chunk.guards };
}
