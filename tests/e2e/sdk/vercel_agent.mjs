// As frameworks.py, for an agent of Vercel's AI SDK.
// Usage: node vercel_agent.mjs URL KEY CASES [SCRIPT]
import { setTimeout } from "node:timers/promises";
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import { jsonSchema, tool, ToolLoopAgent } from "ai";

const [url, apiKey, cases, script] = process.argv.slice(2);
globalThis.AI_SDK_LOG_WARNINGS = false;

const settings = { baseURL: `${url}/v1`, apiKey };
const { chat, responses } = createOpenAI(settings);
const providers = { chat, responses, messages: createAnthropic(settings) };
const prompt = "What does the canary say?";
const weather = tool({
  inputSchema: jsonSchema({ type: "object", properties: { city: { type: "string" } } }),
  execute: ({ city }) => setTimeout(50, `sunny in ${city}`),
});

async function run([workflow, route, mode]) {
  const agent = new ToolLoopAgent({ model: providers[route](workflow), tools: { weather } });
  if (mode !== "stream") return (await agent.generate({ prompt })).text;
  const result = await agent.stream({ prompt });
  for await (const part of result.fullStream) if (part.type === "error") throw part.error;
  return result.text;
}

const endings = [];
for (const each of JSON.parse(cases)) {
  try {
    endings.push({ text: await run(each) });
  } catch (error) {
    endings.push({ error: error.message });
  }
}
console.log(JSON.stringify(endings));
if (script) await import(script);
