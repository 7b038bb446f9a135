// The Markdown that models write, as DOM nodes. It must cope with text that is still arriving.
import { element } from "./dom.js";

const INLINE = /(`+)(.+?)\1(?!`)|\*\*(.+?)\*\*|\*([^\s*](?:[^*]*[^\s*])?)\*|\[([^\]]+)\]\((https?:\/\/[^\s)]+)\)/g;
const FENCE = /^(\s*)(`{3,}|~{3,})\s*([^\s`]*)[^`]*$/;
const HEADING = /^(#{1,6})\s+(.*)/;
const ITEM = /^(\s*)(?:[-*+]|(\d+)[.)])\s+/;
const RULE = /^\s*([-*_])\1{2,}\s*$/;
const TABLE_RULE = /^[\s|:]*-[\s|:-]*$/;

function inline(text) {
  const nodes = [];
  let end = 0;
  for (const match of text.matchAll(INLINE)) {
    const [whole, , code, strong, emphasis, label, href] = match;
    nodes.push(text.slice(end, match.index));
    if (code) nodes.push(element("code", {}, code));
    else if (href) nodes.push(element("a", { href, target: "_blank", rel: "noreferrer" }, label));
    else nodes.push(element(strong ? "strong" : "em", {}, ...inline(strong ?? emphasis)));
    end = match.index + whole.length;
  }
  return [...nodes, text.slice(end)];
}

export function codeBlock(title, code) {
  const copy = element("button", { type: "button", onclick: () => navigator.clipboard.writeText(code) }, "Copy");
  const caption = element("figcaption", {}, title, navigator.clipboard ? copy : "");
  return element("figure", {}, caption, element("pre", {}, element("code", {}, code)));
}

function takeWhile(lines, belongs) {
  const end = lines.findIndex((line) => !belongs(line));
  return lines.splice(0, end < 0 ? lines.length : end);
}

const indentOf = (line) => line.search(/\S|$/);
const outdent = (line, most) => line.slice(Math.min(indentOf(line), most));
const startsBlock = (line) => [FENCE, HEADING, ITEM, RULE, /^>/].some((pattern) => pattern.test(line));

function fenced(lines) {
  const [, indent, fence, language] = lines.shift().match(FENCE);
  const code = takeWhile(lines, (line) => !line.trim().startsWith(fence));
  lines.shift();
  return codeBlock(language || "text", code.map((line) => outdent(line, indent.length)).join("\n"));
}

function list(lines, depth) {
  const [, indent, start] = lines[0].match(ITEM);
  const made = start ? element("ol", { start }) : element("ul");
  for (let item; (item = lines[0]?.match(ITEM)) && item[1] === indent && !item[2] === !start; ) {
    const first = lines.shift().slice(item[0].length);
    const rest = takeWhile(lines, (line) => !line.trim() || indentOf(line) > indent.length);
    made.append(element("li", {}, ...blocks([first, ...rest.map((line) => outdent(line, item[0].length))], depth + 1)));
  }
  return made;
}

function table(lines) {
  const row = (line, cell) =>
    element("tr", {}, ...line.trim().replace(/^\||\|$/g, "").split("|").map((text) => element(cell, {}, ...inline(text.trim()))));
  const [head] = lines.splice(0, 2);
  return element("table", {}, row(head, "th"), ...takeWhile(lines, (line) => line.includes("|")).map((line) => row(line, "td")));
}

function block(lines, depth) {
  const line = lines[0];
  if (FENCE.test(line)) return fenced(lines);
  if (RULE.test(line)) return lines.shift(), element("hr");
  if (HEADING.test(line)) {
    const [, marks, text] = lines.shift().match(HEADING);
    return element(`h${Math.min(marks.length + 2, 6)}`, {}, ...inline(text));
  }
  if (depth < 16 && ITEM.test(line)) return list(lines, depth);
  if (depth < 16 && line.startsWith(">")) {
    const quoted = takeWhile(lines, (next) => next.startsWith(">")).map((next) => next.replace(/^> ?/, ""));
    return element("blockquote", {}, ...blocks(quoted, depth + 1));
  }
  if (line.includes("|") && lines[1]?.includes("|") && TABLE_RULE.test(lines[1])) return table(lines);
  const text = [lines.shift(), ...takeWhile(lines, (next) => next.trim() && !startsBlock(next))].join("\n");
  return element("p", {}, ...inline(text));
}

function blocks(lines, depth) {
  const made = [];
  while (takeWhile(lines, (line) => !line.trim()) && lines.length) made.push(block(lines, depth));
  return made;
}

export const markdown = (text) => blocks(text.split(/\r?\n/), 0);
