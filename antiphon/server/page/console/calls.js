// Past calls, and one call's timeline.

import { clock, element } from "../dom.js";
import { STAGES } from "../view.js";
import { button, faint, get, lines, money, panel, request, row, save, table, when } from "./parts.js";

const PAGE = 50;
const LEAST_PX_PER_S = 12;

export async function calls(view) {
  const list = table(["Started", "Tenant", "Agent", "Occupied", "Cost"], []);
  let before = "";
  async function more() {
    const page = await get(`calls?limit=${PAGE}&before=${before}`);
    for (const one of page) {
      const link = element("a", { href: `#call/${one.id}` }, when(one.started_at));
      list.querySelector("tbody").append(row([link, one.tenant, one.agent, clock(one.occupied_ms), money(one)]));
    }
    before = page.at(-1)?.id ?? before;
    older.hidden = page.length < PAGE;
  }
  const older = button("Older calls", more);
  await more();
  view.append(panel("Past calls", before ? list : faint("No call has ended yet."), older));
}

function blocks(events) {
  const lanes = { Caller: [], Wait: [], Agent: [], Tasks: [] };
  const began = new Map();
  let firstSound = 0; // of an answer, which can be well after it began to be made
  for (const event of events) {
    const { type, at_ms: at } = event;
    const id = event.reply_id ?? event.task_id;
    if (id && !began.has(id)) began.set(id, at);
    if (type === "transcript") {
      lanes.Caller.push([event.start_ms, event.end_ms, "var(--caller)", event.text]);
    } else if (type === "waited") {
      let start = at - total(event.stages);
      for (const [stage, ms] of Object.entries(event.stages)) {
        lanes.Wait.push([start, (start += ms), STAGES[stage][1], `${STAGES[stage][0]}: ${ms} ms`]);
      }
      firstSound = at;
    } else if (type === "reply_ended" && event.text) {
      lanes.Agent.push([Math.max(began.get(id), firstSound), at, "var(--agent)", event.text]);
    } else if (type === "task_changed" && event.state !== "running") {
      const colour = event.state === "completed" ? "var(--thinking)" : "#b3261e";
      lanes.Tasks.push([began.get(id), at, colour, `${event.name}: ${event.state}`]);
    }
  }
  return lanes;
}

const total = (stages) => Object.values(stages).reduce((sum, ms) => sum + ms, 0);

function timeline(events) {
  const length = Math.max(1000, events.at(-1)?.at_ms ?? 0);
  const place = (node, start, end) => {
    Object.assign(node.style, { left: `${(100 * start) / length}%`, width: `${(100 * (end - start)) / length}%` });
    return node;
  };
  const lane = (name, nodes) => [element("b", {}, name), element("div", { className: `lane ${name.toLowerCase()}` }, ...nodes)];
  const lanes = Object.entries(blocks(events)).flatMap(([name, spans]) =>
    lane(name, spans.map(([start, end, colour, title]) => {
      const block = place(element("span", { title }, name === "Wait" ? "" : title), start, end);
      block.style.background = colour;
      return block;
    })),
  );
  const step = length > 60000 ? 10000 : 5000;
  const ticks = Array.from({ length: Math.ceil(length / step) }, (_, index) => index * step);
  const axis = lane("", ticks.map((at) => place(element("time", {}, clock(at)), at, Math.min(at + step, length))));
  const chart = element("div", { className: "timeline" }, ...lanes, ...axis);
  chart.style.minWidth = `${(length / 1000) * LEAST_PX_PER_S + 80}px`;
  return element("div", { className: "scrolls", tabIndex: 0 }, chart);
}

function waits(events) {
  const headings = Object.values(STAGES).map(([name, colour]) => {
    const heading = element("span", { className: "swatch" }, name);
    heading.style.setProperty("--stage", colour);
    return heading;
  });
  const rows = events
    .filter(({ type }) => type === "waited")
    .map(({ at_ms, stages }) => [clock(at_ms), total(stages), ...Object.keys(STAGES).map((stage) => stages[stage] ?? "")]);
  return table(["At", "Wait", ...headings], rows);
}

function trace(events) {
  const described = {
    task_changed: (task) => `${task.name}(${JSON.stringify(task.arguments)}): ${task.state} ${task.detail}`,
    reasoned: ({ text }) => `Reasoner: ${text}`,
    failure: ({ message }) => message,
  };
  const rows = events.filter(({ type }) => described[type]).map((event) => [clock(event.at_ms), described[event.type](event)]);
  return rows.length ? table(["At", "Step"], rows) : faint("No task ran.");
}

export async function call(view, id) {
  const path = `calls/${encodeURIComponent(id)}`;
  const { tenant, agent, parent, continued_by, recorded, transcript, events } = await get(`${path}/content`);
  const erase = button("Delete content", async () => {
    if (!confirm("Delete this call's transcript, traces and recording? Its ledger entry stays.")) return;
    await request(`${path}/content`, "DELETE");
    location.hash = "calls";
  });
  const download = Object.assign(button("Download recording", () => save(`${path}/recording`, `${id}.wav`)), { hidden: !recorded });
  const related = [...(parent ? [["Continues", parent]] : []), ...continued_by.map((other) => ["Continued by", other])];
  const links = related.map(([how, other]) => element("p", {}, `${how} `, element("a", { href: `#call/${other}` }, other)));
  view.append(
    panel(`${tenant} · ${agent}`, element("div", { className: "row spread" }, faint(id), download, erase), ...links, timeline(events)),
    panel("Transcript", element("ul", { className: "lines" }, ...lines(transcript))),
    panel("Waits by stage, in milliseconds", waits(events)),
    panel("Tasks", trace(events)),
  );
}
