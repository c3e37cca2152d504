// An agent that asks for the same tool again and again, until its run's budget stops it.
import { setTimeout as sleep } from "node:timers/promises";
import OpenAI from "openai";
import { Pacer } from "pacer-client";

const url = process.env.PACER_URL ?? "http://127.0.0.1:4100";
const client = new OpenAI({ baseURL: `${url}/v1`, apiKey: "unused" });
const pacer = new Pacer({ url, tenant: "shop" });

const parameters = { type: "object", properties: { order: { const: "A-1001" } } };
const tools = [{ type: "function", function: { name: "lookup_order", parameters } }];
const messages = [{ role: "user", content: "Where is order A-1001?" }];

await pacer.run("order_agent", { user: "customer-1" }, async (run) => {
  for (;;) {
    // "required" is the bug: it leaves the model no way to stop.
    const request = { model: "order_agent", messages, tools, tool_choice: "required" };
    const { data, response } = await run.call((headers) =>
      client.chat.completions.create(request, { headers }).withResponse(),
    );
    const { message } = data.choices[0];
    if (!message.tool_calls?.length) {
      console.log(`Wrapped up by ${response.headers.get("x-pacer-run-limit")}: ${message.content}`);
      return console.log(`See where the time went: pacer trace ${run.id}`);
    }
    messages.push(message);
    for (const { id, function: tool } of message.tool_calls) {
      console.log(`The model calls ${tool.name}(${tool.arguments})`);
      run.status("Looking up your order.");
      const content = await run.span(tool.name, "tool", () => sleep(300, "Not found."));
      messages.push({ role: "tool", tool_call_id: id, content });
    }
  }
});
