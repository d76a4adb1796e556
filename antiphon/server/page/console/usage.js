// A month's time and cost, by day and by tenant and agent.

import { element } from "../dom.js";
import { button, faint, get, money, panel, save, table } from "./parts.js";

const minutes = ({ occupied_ms }) => occupied_ms / 60000;
const rounded = (value) => value.toLocaleString(undefined, { maximumFractionDigits: 2 });

function chart(title, month, rows, measure) {
  const [year, number] = month.split("-").map(Number);
  const values = Array(new Date(year, number, 0).getDate()).fill(0);
  for (const one of rows) values[Number(one.day.slice(8)) - 1] += measure(one);
  const most = Math.max(...values);
  const bars = values.map((value, index) => {
    const bar = element("span", { title: `Day ${index + 1}: ${rounded(value)}` });
    bar.style.height = `${most && (100 * value) / most}%`;
    return element("div", {}, element("div", {}, bar), element("small", {}, index % 5 ? "" : index + 1));
  });
  const sum = rounded(values.reduce((sum, value) => sum + value));
  const summary = faint(`${sum} in all, and at most ${rounded(most)} in a day`);
  return panel(title, summary, element("div", { className: "chart", role: "img", ariaLabel: title }, ...bars));
}

export async function usage(view, month = new Date().toISOString().slice(0, 7)) {
  const query = `usage?month=${encodeURIComponent(month)}`;
  const [days, totals] = await Promise.all([get(`${query}&by=day`), get(`${query}&by=tenant,agent`)]);
  const picker = element("input", { type: "month", value: month, ariaLabel: "Month" });
  picker.onchange = () => picker.value && (location.hash = `usage/${picker.value}`);
  const download = button("Download CSV", () => save(`${query}&format=csv`, `usage-${month}.csv`));
  const rows = totals.map((one) => [one.tenant, one.agent, one.calls, rounded(minutes(one)), money(one)]);
  const costs = Object.entries(Object.groupBy(days, ({ currency }) => currency));
  view.append(
    panel(
      "Usage, in UTC days",
      element("div", { className: "row" }, picker, download),
      rows.length ? table(["Tenant", "Agent", "Calls", "Minutes", "Cost"], rows) : faint("No calls in this month."),
    ),
    chart("Occupied minutes", month, days, minutes),
    ...costs.map(([currency, some]) => chart(`Cost in ${currency}`, month, some, ({ amount }) => Number(amount))),
  );
}
