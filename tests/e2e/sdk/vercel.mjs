// Streams through Vercel's AI SDK, and prints what calls.mjs would.
// Usage: node vercel.mjs URL KEY CALLS HEADERS, where each call is [route, mode, model].
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import { streamText } from "ai";

const [url, apiKey, calls, headers] = process.argv.slice(2);
globalThis.AI_SDK_LOG_WARNINGS = false;

const settings = { baseURL: `${url}/v1`, apiKey, headers: JSON.parse(headers) };
const { chat, responses } = createOpenAI(settings);
const providers = { chat, responses, messages: createAnthropic(settings) };

async function run([route, , model]) {
  const errors = [];
  const result = streamText({
    model: providers[route](model),
    prompt: "What does the canary say?",
    maxRetries: 0, // it ignores x-should-retry
    onError: ({ error }) => errors.push(error),
  });
  let text = "";
  for await (const piece of result.textStream) text += piece;
  if (errors.length) return { error: errors[0].message ?? errors[0].error.message };
  return { text, ending: await result.finishReason };
}

console.log(JSON.stringify(await Promise.all(JSON.parse(calls).map(run))));
