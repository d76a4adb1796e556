// Calls in progress, with their captions.

import { clock, element, showProblem } from "../dom.js";
import { button, get, lines, panel, request } from "./parts.js";

const POLL_MS = 500;

function card({ id, tenant, agent }) {
  const hangUp = button("Hang up", () => request(`calls/${id}/hangup`, "POST"));
  const top = element("div", { className: "row spread" }, element("p", { className: "state" }), hangUp);
  return Object.assign(panel(`${tenant} · ${agent}`, top, element("ul", { className: "lines" })), { id });
}

export async function live(view) {
  view.dataset.empty = "No calls in progress.";
  let failed = false;
  while (view.isConnected) {
    try {
      const calls = await get("calls/live");
      // Cards stay in place, so that a button keeps its focus.
      for (const old of [...view.children]) if (!calls.some(({ id }) => id === old.id)) old.remove();
      for (const call of calls) {
        const shown = view.children.namedItem(call.id) ?? view.appendChild(card(call));
        const state = [clock(call.occupied_ms), ...(call.connected ? [] : ["waiting for the caller"]), ...call.tasks];
        shown.querySelector(".state").textContent = state.join(" · ");
        shown.querySelector(".lines").replaceChildren(...lines(call.captions));
      }
      if (failed) showProblem();
      failed = false;
    } catch (error) {
      if (error.code && error.code !== "store_unavailable") throw error;
      failed = true;
      showProblem(error.message);
    }
    await new Promise((done) => setTimeout(done, POLL_MS));
  }
}
