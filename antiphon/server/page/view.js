// Shows a call's events. Everything is set as text, never as markup.

import { $, element, showProblem } from "./dom.js";

const FLOOR = {
  off: "Press Talk and say something",
  connecting: "Connecting…",
  reconnecting: "Reconnecting…",
  nobody: "Listening",
  caller: "You are speaking",
  thinking: "Thinking",
  agent: "The agent is speaking",
};
export const STAGES = {
  silence: ["Silence", "#8f92a8"],
  recognition: ["Recognition", "#14a08e"],
  first_token: ["First token", "#6658e0"],
  opening_words: ["Opening words", "#a79ff2"],
  synthesis: ["Voice", "#e08a1e"],
  end_of_turn: ["End of turn", "#d2608c"],
};

function appendTo(list, node) {
  list.append(node);
  list.scrollTop = list.scrollHeight;
}

function caption(id, speaker, change) {
  if (!$(id)) $("captions").append(element("p", { id, className: speaker }));
  change($(id));
  $("captions").scrollTop = $("captions").scrollHeight;
}

function callerSaid({ turn_id, text }, partial) {
  caption(turn_id, "caller", (line) => {
    line.textContent = text;
    line.classList.toggle("partial", partial);
  });
}

function showWait({ stages }) {
  const parts = Object.entries(stages).map(([stage, ms]) => {
    const [name, colour] = STAGES[stage];
    const pair = [element("span"), element("li", {}, name, element("b", {}, ms))];
    pair[0].style.flex = ms;
    pair.forEach((node) => node.style.setProperty("--stage", colour));
    return pair;
  });
  $("wait").value = Object.values(stages).reduce((sum, ms) => sum + ms, 0);
  $("bar").replaceChildren(...parts.map(([part]) => part));
  $("stages").replaceChildren(...parts.map(([, row]) => row));
}

function showTask({ task_id, name, state, arguments: given, detail }) {
  const described = Object.entries(given).map(([key, value]) => `${key}: ${JSON.stringify(value)}`);
  const row = element(
    "li",
    { id: task_id },
    element("span", { className: `badge ${state}` }, state),
    element("b", {}, name),
    element("small", {}, described.join(", ")),
    element("small", {}, detail),
  );
  if ($(task_id)) $(task_id).replaceWith(row);
  else $("tasks").prepend(row);
}

export function showFloor(holder) {
  document.body.dataset.floor = holder;
  $("floor").textContent = FLOOR[holder];
}

export function clear() {
  for (const id of ["captions", "tasks", "steps", "bar", "stages"]) $(id).replaceChildren();
  $("wait").value = "–";
  showProblem();
}

export const views = {
  "antiphon.floor_changed": ({ holder }) => showFloor(holder),
  "antiphon.partial": (event) => callerSaid(event, true),
  "antiphon.transcript": (event) => callerSaid(event, false),
  "antiphon.turn_discarded": ({ turn_id }) => $(turn_id)?.remove(),
  "antiphon.word_spoken": ({ reply_id, text }) => caption(reply_id, "agent", (line) => line.append(text)),
  "antiphon.reply_ended": ({ reply_id, text, interrupted }) =>
    caption(reply_id, "agent", (line) => {
      line.textContent = text;
      line.classList.toggle("interrupted", interrupted);
    }),
  "antiphon.waited": showWait,
  "antiphon.task_changed": showTask,
  "antiphon.reasoned": ({ text }) => appendTo($("steps"), element("li", {}, text)),
  "antiphon.status_changed": ({ status }) => Object.assign($("status"), { hidden: status === "idle", textContent: "in progress" }),
  error: ({ error }) => showProblem(error.message),
};
