// Each function asks one question through a vendor's own SDK, with a short-lived key, and returns the reply.

import { GoogleGenAI, Modality } from "@google/genai";
import OpenAI from "openai";
import { OpenAIRealtimeWebSocket } from "openai/realtime/websocket";

window.askOpenAI = ({ url, key, question }) =>
  new Promise((resolve, reject) => {
    const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: key, dangerouslyAllowBrowser: true });
    const realtime = new OpenAIRealtimeWebSocket({ model: "gpt-realtime", dangerouslyAllowBrowser: true }, client);
    realtime.on("error", reject);
    realtime.on("session.created", () => {
      const item = { type: "message", role: "user", content: [{ type: "input_text", text: question }] };
      realtime.send({ type: "conversation.item.create", item });
      realtime.send({ type: "response.create" });
    });
    realtime.on("response.output_audio_transcript.done", ({ transcript }) => resolve(transcript));
  });

window.askOverWebRTC = async ({ url, key, question }) => {
  const peer = new RTCPeerConnection();
  peer.addTrack((await navigator.mediaDevices.getUserMedia({ audio: true })).getAudioTracks()[0]);
  const channel = peer.createDataChannel("oai-events");
  await peer.setLocalDescription();
  const headers = { Authorization: `Bearer ${key}`, "Content-Type": "application/sdp" };
  const answer = await fetch(`${url}/v1/realtime/calls`, { method: "POST", headers, body: peer.localDescription.sdp });
  await peer.setRemoteDescription({ type: "answer", sdp: await answer.text() });
  channel.onopen = () => channel.send(JSON.stringify({ type: "response.create", response: { instructions: question } }));
  return new Promise((resolve) => {
    channel.onmessage = ({ data }) => JSON.parse(data).transcript && resolve(JSON.parse(data).transcript);
  });
};

window.askGemini = ({ url, key, question }) =>
  new Promise((resolve, reject) => {
    let reply = "";
    const onmessage = ({ serverContent }) => {
      reply += serverContent?.outputTranscription?.text ?? "";
      if (serverContent?.turnComplete) resolve(reply);
    };
    new GoogleGenAI({ apiKey: key, httpOptions: { baseUrl: url, apiVersion: "v1alpha" } }).live
      .connect({
        model: "gemini-live",
        config: { responseModalities: [Modality.AUDIO], outputAudioTranscription: {} },
        callbacks: { onmessage, onclose: ({ reason }) => reject(new Error(reason)) },
      })
      .then((session) => session.sendClientContent({ turns: question }), reject);
  });
