// One WebRTC connection to the native API.

const CONNECT_MS = 12000;
const SILENT_MS = 2500;
const UNREACHABLE = "The server answered, but no audio could get through. A firewall or VPN may be blocking UDP.";
const MICROPHONE_PROBLEMS = {
  NotAllowedError: "The microphone is blocked. Allow it from the icon in the address bar, then press Talk again.",
  NotFoundError: "No microphone was found. Plug one in, then press Talk again.",
  NotReadableError: "The microphone could not be opened. Another program may be using it.",
  OverconstrainedError: "That microphone is no longer there. Choose another.",
};

export class CallError extends Error {
  constructor(message, code) {
    super(message);
    this.code = code;
  }
}

async function openMicrophone(deviceId) {
  if (!navigator.mediaDevices) {
    throw new CallError("Browsers give the microphone only to localhost or HTTPS. Serve with --tls-cert and --tls-key.");
  }
  try {
    const audio = { echoCancellation: true, channelCount: 1, ...(deviceId && { deviceId: { exact: deviceId } }) };
    return (await navigator.mediaDevices.getUserMedia({ audio })).getAudioTracks()[0];
  } catch (error) {
    throw new CallError(MICROPHONE_PROBLEMS[error.name] ?? `The microphone could not be opened: ${error.message}`);
  }
}

async function ask(path, key, request) {
  const response = await fetch(path, {
    method: request ? "POST" : "GET",
    signal: AbortSignal.timeout(CONNECT_MS),
    headers: { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) },
    body: JSON.stringify(request),
  }).catch(() => {
    throw new CallError("The server could not be reached. Is it still running?", "lost");
  });
  const body = await response.json().catch(() => ({ error: { message: `The server answered ${response.status}.` } }));
  if (body.error) throw new CallError(body.error.message, response.status >= 500 ? "lost" : body.error.code);
  return body;
}

export class Call {
  #peer = new RTCPeerConnection({ iceServers: [] });
  #channel = this.#peer.createDataChannel("oai-events");
  #sender;
  #timer;
  #ended = false;

  constructor({ onEvent, onAudio, onEnd }) {
    this.onEnd = onEnd;
    this.#peer.ontrack = ({ track }) => onAudio(new MediaStream([track]));
    this.#peer.onconnectionstatechange = () => {
      const lost = ["disconnected", "failed"].includes(this.#peer.connectionState);
      if (lost) this.end(new CallError("The connection to the server was lost.", "lost"));
    };
    this.#channel.onopen = () => {
      clearTimeout(this.#timer);
      this.#watch();
      this.send("antiphon.resumable");
      this.send("antiphon.subscribe");
    };
    this.#channel.onclose = () => this.end(new CallError("The server closed the connection.", "lost"));
    this.#channel.onmessage = ({ data }) => onEvent(JSON.parse(data));
  }

  async start({ deviceId, key, resume, muted }) {
    try {
      const track = await openMicrophone(deviceId);
      if (this.#ended) return track.stop();
      track.enabled = !muted;
      this.#sender = this.#peer.addTrack(track);
      this.#peer.setConfiguration({ iceServers: (await ask("v1/ice_servers", key)).ice_servers });
      await this.#peer.setLocalDescription();
      const session = { model: new URLSearchParams(location.search).get("agent") ?? "antiphon" };
      const transport = { type: "webrtc", sdp: this.#peer.localDescription.sdp };
      const answer = await ask("v1/live/sessions", key, { session, resume, transport });
      await this.#peer.setRemoteDescription({ type: "answer", sdp: answer.transport.sdp });
      this.#timer = setTimeout(() => this.end(new CallError(UNREACHABLE, "lost")), CONNECT_MS);
    } catch (error) {
      this.end(error);
    }
  }

  // The server sends a packet every 20 ms. A browser takes five seconds or more to notice that it has stopped.
  async #watch() {
    let count = 0;
    let grewAt = performance.now();
    while (!this.#ended && performance.now() - grewAt < SILENT_MS) {
      await new Promise((resolve) => setTimeout(resolve, 250));
      const reports = [...(await this.#peer.getStats().catch(() => [])).values()];
      const now = reports.find(({ type }) => type === "inbound-rtp")?.packetsReceived;
      if (now > count) [count, grewAt] = [now, performance.now()];
    }
    this.end(new CallError("The connection to the server was lost.", "lost"));
  }

  send(type) {
    if (this.#channel.readyState === "open") this.#channel.send(JSON.stringify({ type }));
  }

  mute(muted) {
    this.#sender.track.enabled = !muted;
    this.send(muted ? "session.input_audio.mute" : "session.input_audio.unmute");
  }

  async useMicrophone(deviceId) {
    const old = this.#sender.track;
    const track = await openMicrophone(deviceId);
    if (this.#ended) return track.stop();
    track.enabled = old.enabled;
    await this.#sender.replaceTrack(track);
    old.stop();
  }

  end(error) {
    if (this.#ended) return;
    this.#ended = true;
    clearTimeout(this.#timer);
    if (!error) this.send("session.close");
    this.#sender?.track.stop();
    this.#peer.ontrack = this.#channel.onmessage = null;
    setTimeout(() => this.#peer.close(), 100); // for that to leave
    this.onEnd(error);
  }
}
