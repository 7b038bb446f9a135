// The server's plan, and what it is doing.
import { element } from "./dom.js";

const count = (number) => number.toLocaleString("en", { maximumFractionDigits: number < 100 ? 1 : 0 });
const size = (bytes) => (bytes < 2 ** 30 ? `${count(bytes / 2 ** 20)} MiB` : `${count(bytes / 2 ** 30)} GiB`);
const ratio = (part, whole, unit = "") => (whole > 0 ? count(part / whole) + unit : "–");

function card(title, note, value, max) {
  const bar = max ? element("progress", { value, max, ariaLabel: title }) : "";
  return element("div", { className: "card" }, element("strong", {}, title), bar, element("span", {}, note));
}

function deviceCard(device) {
  const parts = { weights: device.weight_bytes, KV: device.kv_bytes, scratch: device.scratch_bytes, "expert cache": device.expert_cache_bytes, draft: device.draft_bytes };
  const listed = Object.entries(parts).filter(([, bytes]) => bytes).map(([name, bytes]) => `${name} ${size(bytes)}`);
  const title = `${device.name}: ${size(device.planned_bytes)} of ${size(device.capacity_bytes)}`;
  return card(title, [device.runs, ...listed].join(" · "), device.planned_bytes, device.capacity_bytes);
}

function slotCard({ busy, tokens, prompt, cached, generated }, index) {
  if (!busy) return card(`Slot ${index}: idle`, `holds ${count(tokens)} tokens`);
  if (!prompt) return card(`Slot ${index}: busy`, "with another key's request, or with a saved slot");
  const note = `${count(Math.min(tokens, prompt))} of ${count(prompt)} prompt tokens, ${count(cached)} reused`;
  return card(`Slot ${index}: ${generated ? `${count(generated)} generated` : "reading"}`, note, tokens, prompt);
}

export function drawStatus(view, status) {
  const figures = [
    card(ratio(status.prompt_tokens, status.prompt_seconds), "prompt tokens a second"),
    card(ratio(status.generated_tokens, status.generation_seconds), "generated tokens a second"),
    card(ratio(100 * status.cached_tokens, status.cached_tokens + status.prompt_tokens, "%"), "of prompts reused"),
    card(ratio(100 * status.draft_n_accepted, status.draft_n, "%"), "of drafts accepted"),
  ];
  view.replaceChildren(
    element("h2", {}, status.model),
    element("div", { className: "figures" }, ...figures),
    element("h2", {}, `Memory, for a context of ${count(status.plan.n_ctx)}`),
    ...status.plan.devices.map(deviceCard),
    element("h2", {}, `Requests: ${status.waiting} waiting`),
    ...status.slots.map(slotCard),
  );
}
