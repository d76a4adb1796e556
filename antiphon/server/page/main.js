// The controls.

import { Call, CallError } from "./call.js";
import { $, clock, showProblem } from "./dom.js";
import { clear, showFloor, views } from "./view.js";

const RETRY_MS = 1000;
const ENDINGS = {
  shutdown: "The server has shut down.",
  time_limit: "The call reached its time limit.",
  spend_limit: "The call reached a spending limit.",
};

let call;
let ticking;
let resumable; // the server's handle for this call, and for how long it holds it
let retry; // while reconnecting: its timer, and when to give up

const isMuted = () => $("mute").getAttribute("aria-pressed") === "true";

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
  ticking ??= setInterval(() => ($("clock").textContent = clock(performance.now() - began)), 250);
  retry = undefined;
  showProblem();
  $("hold").hidden = !pushToTalk;
  $("mute").disabled = pushToTalk;
  $("key-form").hidden = true;
  if (pushToTalk || isMuted()) call.mute(true);
  showFloor("nobody");
  listMicrophones();
}

function ended(error) {
  call = undefined;
  if (error?.code === "lost" && resumable) {
    retry ??= { until: performance.now() + resumable.within_s * 1000 };
    if (performance.now() < retry.until) {
      retry.timer = setTimeout(connect, retry.timer ? RETRY_MS : 0);
      $("mute").disabled = true;
      showFloor("reconnecting");
      return;
    }
  }
  clearTimeout(retry?.timer);
  clearInterval(ticking);
  ticking = resumable = retry = undefined;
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
  connect();
}

function connect() {
  let why;
  const handlers = {
    ...views,
    "antiphon.subscribed": connected,
    "antiphon.resumable": (event) => (resumable = event),
    "antiphon.ending": (event) => (why = event.why),
    "session.closed": ({ reason }) => {
      if (why === "shutdown") showProblem(ENDINGS.shutdown);
      call?.end(reason === "expired" ? new CallError(ENDINGS[why], why === "shutdown" && "lost") : undefined);
    },
  };
  call = new Call({
    onEvent: (event) => handlers[event.type]?.(event),
    onAudio: (stream) => ($("speaker").srcObject = stream),
    onEnd: ended,
  });
  const muted = isMuted() || !$("hold").hidden;
  call.start({ deviceId: $("microphone").value, key: $("key").value.trim(), resume: resumable?.handle, muted });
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

$("talk").onclick = () => (call ? call.end() : retry ? ended() : start());
$("mute").onclick = () => setMuted(!isMuted());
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
