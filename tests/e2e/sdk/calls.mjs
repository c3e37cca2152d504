// Calls through the official Node SDKs. calls.py makes the same ones in Python.
// Usage: node calls.mjs URL KEY CALLS HEADERS, where CALLS is a JSON list of arguments for `run`.
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";

const [url, apiKey, calls, headers] = process.argv.slice(2);
const defaultHeaders = JSON.parse(headers);

const PROMPT = "What does the canary say?";
const TURNS = [{ role: "user", content: PROMPT }];
const SCHEMA = { type: "object", properties: { city: { type: "string" } } };
const FUNCTION = { name: "weather", parameters: SCHEMA };

async function collect(stream) {
  const items = [];
  for await (const item of await stream) items.push(item);
  return items;
}

async function chat(client, mode, model, tools) {
  const api = client.chat.completions;
  const request = { model, messages: TURNS };
  if (tools) request.tools = [{ type: "function", function: FUNCTION }];
  if (mode === "stream") {
    const chunks = await collect(api.create({ ...request, stream: true }));
    const choices = chunks.map((chunk) => chunk.choices[0]);
    const piece = ({ delta }) => delta.tool_calls?.[0].function.arguments ?? delta.content;
    return [choices.map(piece).join(""), choices.at(-1).finish_reason];
  }
  const reply = mode === "helper" ? api.stream(request).finalChatCompletion() : api.create(request);
  const [{ message, finish_reason }] = (await reply).choices;
  return [tools ? message.tool_calls[0].function.arguments : message.content, finish_reason];
}

async function completions(client, mode, model) {
  const reply = client.completions.create({ model, prompt: PROMPT, stream: mode === "stream" });
  const parts = mode === "stream" ? await collect(reply) : [await reply];
  const choices = parts.map((part) => part.choices[0]);
  return [choices.map((choice) => choice.text).join(""), choices.at(-1).finish_reason];
}

async function responses(client, mode, model, tools) {
  const api = client.responses;
  const request = { model, input: PROMPT, store: false };
  if (tools) request.tools = [{ type: "function", ...FUNCTION }];
  const ways = {
    whole: () => api.create(request),
    helper: () => api.stream(request).finalResponse(),
    stream: async () => (await collect(api.create({ ...request, stream: true }))).at(-1).response,
  };
  const { output, status } = await ways[mode]();
  return [tools ? output[0].arguments : output[0].content[0].text, status];
}

async function embeddings(client, mode, model) {
  const reply = await client.embeddings.create({ model, input: PROMPT, encoding_format: "float" });
  return [JSON.stringify(reply.data[0].embedding.slice(0, 2)), null];
}

async function messages(client, mode, model, tools) {
  const api = client.messages;
  const request = { model, messages: TURNS, max_tokens: 1000 };
  if (tools) request.tools = [{ name: "weather", input_schema: SCHEMA }];
  if (mode === "stream") {
    const events = await collect(api.create({ ...request, stream: true }));
    const pieces = events.map(({ delta }) => delta?.partial_json ?? delta?.text);
    return [pieces.join(""), events.at(-2).delta.stop_reason];
  }
  const reply = mode === "helper" ? api.stream(request).finalMessage() : api.create(request);
  const { content, stop_reason } = await reply;
  return [tools ? JSON.stringify(content[0].input) : content[0].text, stop_reason];
}

async function run(route, mode, model, tools) {
  const client =
    route === "messages"
      ? new Anthropic({ baseURL: url, apiKey, defaultHeaders })
      : new OpenAI({ baseURL: `${url}/v1`, apiKey, defaultHeaders });
  const call = { chat, completions, responses, embeddings, messages }[route];
  try {
    const [text, ending] = await call(client, mode, model, tools);
    return { text, ending };
  } catch (error) {
    if (!(error instanceof OpenAI.APIError || error instanceof Anthropic.APIError)) throw error;
    const detail = route === "messages" ? error.error.error : error.error;
    return { status: error.status ?? 200, error: detail.code ?? detail.type };
  }
}

console.log(JSON.stringify(await Promise.all(JSON.parse(calls).map((call) => run(...call)))));
