// Talks to the proxy. Every failure becomes an Error with a message for the person who chats, and the server's own `detail`.

import { byId } from "./text.js";

const SHORTEN = "shorten the message or its passages, or start a new chat.";
const BUSY = "The server is busy. Try again shortly.";
const MESSAGES = {
  400: `The server refused this. If there is much text, ${SHORTEN}`,
  403: "The server does not allow this.",
  404: "The server does not know this model or page.",
  413: `That is more text than the server takes: ${SHORTEN}`,
  429: BUSY,
  502: "The model's server failed, or cannot be reached.",
  503: BUSY,
};

export function failure(message, detail) {
  return Object.assign(new Error(message), { detail });
}

function refusal(status, detail) {
  return failure(MESSAGES[status] ?? "The server failed.", detail ?? `It answered with HTTP ${status}.`);
}

function lost(error) {
  if (error.name === "AbortError") throw error;
  throw failure("The server cannot be reached.", "Check that `rfs-guard serve` is still running.");
}

async function call(path, body, { signal, policy } = {}) {
  const headers = { "Content-Type": "application/json", "X-Guard-Highlights": "off", "X-Guard-Details": "on" };
  const key = byId("key").value.trim();
  if (key) headers.Authorization = `Bearer ${key.replace(/[^ -~]/g, "?")}`;
  if (policy) headers["X-Guard-Policy"] = policy;
  const request = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal };
  const response = await fetch(path, request).catch(lost);
  if (response.ok) return response;
  if (response.status === 401) {
    byId("login").hidden = false;
    byId("key").focus();
    throw failure(key ? "That API key is wrong." : "This server needs its API key.");
  }
  const refused = await response.json().catch(() => null);
  throw refusal(response.status, refused?.error?.message);
}

export async function json(path, body, options) {
  return (await call(path, body, options)).json().catch(lost);
}

// Yields the chunks of a streamed chat completion.
export async function* chunks(body, options) {
  const response = await call("v1/chat/completions", { ...body, stream: true }, options);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part; !(part = await reader.read().catch(lost)).done; ) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      if (!line.startsWith("data: ")) continue;
      const chunk = JSON.parse(line.slice(6));
      if (chunk.error) throw refusal(chunk.error.code, chunk.error.message);
      yield chunk;
    }
  }
  throw failure("The connection ended before the answer was complete.");
}

// Has the server prepare a reply for showing. Each attempt gets the record that a label would save.
export async function prepared({ guard, ...written }, options) {
  const { record, other_records: others = [], error, ...verdict } = guard ?? {};
  const reply = await json("page/view", { guard: guard && verdict, ...written }, options);
  const records = others.toSpliced(reply.chosen, 0, record);
  reply.attempts.forEach((attempt, index) => (attempt.record = records[index]));
  return { ...reply, shown: reply.chosen, error };
}
