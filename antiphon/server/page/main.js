// The controls.

import { Call } from "./call.js";
import { $, clear, showFloor, showProblem, views } from "./view.js";

let call;
let clock;

async function listMicrophones() {
  const devices = (await navigator.mediaDevices?.enumerateDevices()) ?? [];
  const named = devices.filter(({ kind, label, deviceId }) => kind === "audioinput" && label && deviceId !== "default");
  const chosen = $("microphone").value;
  const options = named.map(({ label, deviceId }) => new Option(label, deviceId, false, deviceId === chosen));
  $("microphone").replaceChildren(new Option("Default microphone", ""), ...options);
}

function setMuted(muted) {
  $("mute").setAttribute("aria-pressed", muted);
  call?.mute(muted);
}

function connected({ push_to_talk: pushToTalk }) {
  const began = performance.now();
  clock = setInterval(() => {
    const seconds = Math.floor((performance.now() - began) / 1000);
    $("clock").textContent = `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
  }, 250);
  $("hold").hidden = !pushToTalk;
  $("mute").disabled = pushToTalk;
  $("key-form").hidden = true;
  if (pushToTalk) call.mute(true);
  showFloor("nobody");
  listMicrophones();
}

function ended(error) {
  call = undefined;
  clearInterval(clock);
  setMuted(false);
  $("talk").textContent = "Talk";
  $("mute").disabled = $("hold").hidden = $("status").hidden = true;
  showFloor("off");
  if (error) showProblem(error.message);
  if (error?.code === "invalid_api_key") {
    $("key-form").hidden = false;
    $("key").focus();
  }
}

function start() {
  clear();
  showFloor("connecting");
  $("talk").textContent = "End";
  $("clock").textContent = "0:00";
  const handlers = {
    ...views,
    "antiphon.subscribed": connected,
    "session.closed": ({ reason }) => call?.end(reason === "expired" ? new Error("The server has shut down.") : undefined),
  };
  call = new Call({
    onEvent: (event) => handlers[event.type]?.(event),
    onAudio: (stream) => ($("speaker").srcObject = stream),
    onEnd: ended,
  });
  call.start($("microphone").value, $("key").value.trim());
}

function hold(down) {
  if (!call || $("hold").getAttribute("aria-pressed") === String(down)) return;
  $("hold").setAttribute("aria-pressed", down);
  if (down) return call.mute(false);
  // The last of the speech is still on its way.
  setTimeout(() => {
    if ($("hold").getAttribute("aria-pressed") === "true") return;
    call?.send("antiphon.end_turn");
    call?.mute(true);
  }, 100);
}

$("talk").onclick = () => (call ? call.end() : start());
$("mute").onclick = () => setMuted($("mute").getAttribute("aria-pressed") !== "true");
$("microphone").onchange = () => call?.useMicrophone($("microphone").value).catch(({ message }) => showProblem(message));
$("key-form").onsubmit = (event) => {
  event.preventDefault();
  if (!call) start();
};
$("hold").onpointerdown = () => hold(true);
$("hold").onkeydown = ({ key }) => {
  if (key === " " || key === "Enter") hold(true);
};
$("hold").onpointerup = $("hold").onpointerleave = $("hold").onkeyup = $("hold").onblur = () => hold(false);
navigator.mediaDevices?.addEventListener("devicechange", listMicrophones);
addEventListener("pagehide", () => call?.end());
listMicrophones();
