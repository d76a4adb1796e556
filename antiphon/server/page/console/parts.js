// What the views share.

import { element } from "../dom.js";

export async function request(path, method = "GET", body) {
  const options = { method, headers: { Authorization: `Bearer ${sessionStorage.adminKey}` }, body: JSON.stringify(body) };
  const response = await fetch(`v1/${path}`, options).catch(() => {
    throw new Error("The server could not be reached.");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error?.message ?? `The server answered ${response.status}.`), { code: error?.code });
}

export const get = async (path) => (await request(path)).json();
export const button = (label, onclick) => element("button", { type: "button", onclick }, label);
export const faint = (text) => element("p", { className: "faint" }, text);
export const panel = (title, ...parts) => element("section", { className: "panel" }, element("h2", {}, title), ...parts);
export const when = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
export const money = ({ amount, currency }) => `${amount.replace(/(\.\d\d\d*?)0*$/, "$1")} ${currency}`;
export const row = (cells, tag = "td") => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));

export function table(headings, rows) {
  const head = element("thead", {}, row(headings, "th"));
  const body = element("tbody", {}, ...rows.map((cells) => row(cells)));
  return element("div", { className: "scrolls" }, element("table", {}, head, body));
}

export function lines(messages) {
  const names = { user: "Caller", assistant: "Agent", note: "Note" };
  return messages.map(({ role, text }) => element("li", { className: role }, element("b", {}, names[role]), element("span", {}, text)));
}

export async function save(path, name) {
  const href = URL.createObjectURL(await (await request(path)).blob());
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
