// Signs in, and shows the view that the address names.

import { $, showProblem } from "../dom.js";
import { call, calls } from "./calls.js";
import { keys } from "./keys.js";
import { live } from "./live.js";
import { usage } from "./usage.js";

const VIEWS = { live, calls, call, usage, keys };

async function show() {
  const signedIn = Boolean(sessionStorage.adminKey);
  $("sign-in").hidden = signedIn;
  document.querySelector("nav").hidden = !signedIn;
  // A new node each time, so that a view which is still loading cannot write into the next.
  const view = Object.assign(document.createElement("main"), { id: "view" });
  $("view").replaceWith(view);
  if (!signedIn) return $("key").focus();
  const [name, argument] = location.hash.slice(1).split("/");
  const shown = Object.hasOwn(VIEWS, name) ? name : "live";
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash.startsWith(`#${shown}`) ? "page" : null;
  showProblem();
  await VIEWS[shown](view, argument);
}

function signOut() {
  sessionStorage.clear();
  show();
}

$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.adminKey = $("key").value.trim();
  $("key").value = "";
  show();
};
$("sign-out").onclick = signOut;
addEventListener("hashchange", show);
addEventListener("unhandledrejection", ({ reason }) => {
  if (["invalid_api_key", "insufficient_scope"].includes(reason.code)) signOut();
  showProblem(reason.message);
});
show();
