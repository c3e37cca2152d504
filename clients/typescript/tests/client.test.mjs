// Run by tests/e2e/api/test_clients.py, which installs the packed archive and starts the gateway.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:net";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";
import { Pacer, context, withStatus } from "pacer-client";

const { PACER_URL: url, PACER_KEY: apiKey, PACER_APPROVER_KEY: approverKey } = process.env;
const pacer = new Pacer({ url, apiKey, tenant: "회사", memoTimeoutMs: 30_000 });
const openai = new OpenAI({ baseURL: `${url}/v1`, apiKey });
const anthropic = new Anthropic({ baseURL: url, apiKey });
const hello = { model: "other", max_tokens: 50, messages: [{ role: "user", content: "Hello" }] };

async function all(items) {
  const list = [];
  for await (const item of items) list.push(item);
  return list;
}

async function read(run) {
  await pacer.flush();
  const headers = { ...run.who, authorization: `Bearer ${apiKey}` };
  return (await fetch(url + run.path, { headers })).json();
}

test("a feature with a slow tool", async () => {
  const run = await pacer.run("feature", { user: "u1" }, async (run) => {
    await run.call((headers) => openai.chat.completions.create(hello, { headers }));
    await run.span("search", "tool", (span) => ((span.costUsd = 0.5), sleep(810)));
    await run.call(async (headers) => {
      assert.ok(Number(headers["x-pacer-elapsed-ms"]) >= 800);
      await run.call((beside) => assert.ok(!("x-pacer-elapsed-ms" in beside)));
      await anthropic.messages.create(hello, { headers });
    });
    run.markVisible();
    return run;
  });
  pacer.feedback(true, { run: run.id });
  const seen = await read(run);
  assert.deepEqual([seen.calls, seen.success, seen.tenant], [2, true, "회사"]);
  assert.ok(seen.tool_ms >= 800 && seen.model_ms >= 200 && seen.cost_usd > 0.5);
  assert.ok(seen.end_to_end_ms >= seen.first_visible_ms && seen.first_visible_ms >= 1000);
  assert.equal(pacer.dropped, 0);
});

test("an exception fails the span and the run", async () => {
  const id = "a/b ?#%";
  const work = (run) => run.span("lookup", "tool", () => Promise.reject(new RangeError()));
  await assert.rejects(pacer.run("other", { id }, work), RangeError);
  const seen = await read(pacer.startRun("other", { id }));
  assert.deepEqual([seen.id, seen.success, seen.steps[0].status], [id, false, "error"]);
});

test("status events reach a listener and a browser", async () => {
  const run = pacer.startRun("other");
  const browser = await fetch(await pacer.eventsUrl(run));
  run.status("검색 중");
  run.finish();
  assert.match(await browser.text(), /검색 중/);
  const heard = [];
  const options = { fetch: withStatus((event) => heard.push(event.stage)) };
  for (const api of [openai.withOptions(options).chat.completions, anthropic.withOptions(options).messages]) {
    assert.ok((await all(await api.create({ ...hello, stream: true }))).length);
    assert.deepEqual(heard.splice(0), ["waiting", "done"]);
  }
});

test("context items are packed", async () => {
  const items = context([{ id: "a", text: "One", priority: 2 }, { id: "b", text: "Two" }]);
  const response = await openai.chat.completions.create({ ...hello, ...items }).asResponse();
  assert.equal(response.headers.get("x-pacer-context-dropped"), "b");
  await response.text();
});

test("a memo is computed once for each user", async () => {
  const [mine, theirs] = ["ts-1", "ts-2"].map((user) => pacer.startRun("other", { user }));
  assert.deepEqual(await pacer.memo(mine, "a/b", () => [1]), [1]);
  await pacer.flush();
  assert.deepEqual(await pacer.memo(mine, "a/b", () => "again"), [1]);
  assert.equal(await pacer.memo(theirs, "a/b", () => "theirs"), "theirs");
  assert.equal(await pacer.memo(mine, "😀".slice(0, 1), () => "computed"), "computed");
});

test("a batch", async () => {
  const items = ["a", "b", "c"].map((id) => ({ custom_id: id, body: hello }));
  const submit = () => pacer.submit("other", items, { parallel: 2, idempotencyKey: "ts" });
  const [job, told] = [await submit(), []];
  assert.equal((await submit()).id, job.id);
  const ended = await job.wait({ onProgress: ({ done }) => told.push(done) });
  assert.deepEqual([ended.state, told.at(-1)], ["succeeded", 3]);
  const results = (await all(job.results())).map((each) => each.custom_id + each.status);
  assert.deepEqual(results, ["a200", "b200", "c200"]);
  await assert.rejects(pacer.job(job.id, { tenant: "rival" }), { status: 404, code: "not_found" });
  const long = await pacer.submit("other", Array(500).fill(hello), { parallel: 1 });
  await assert.rejects(long.resume(), { status: 403, message: /admin: true/ });
  assert.equal((await long.cancel()).state, "cancelled");
});

test("a call that needs approval becomes a job", async () => {
  const desk = new Pacer({ url, apiKey: approverKey });
  const tools = [{ name: "refund", input_schema: { type: "object" } }];
  const refund = { ...hello, model: "refund", tools };
  const job = await anthropic.messages
    .create(refund)
    .catch((error) => pacer.resubmit(error, refund, { url: "/v1/messages" }));
  assert.equal((await job.wait()).state, "awaiting_approval");
  assert.deepEqual(await all(job.results()), []);
  await (await desk.job(job.id)).approve("fine");
  assert.equal((await all(job.results()))[0].body.content[0].name, "refund");

  const plain = { ...hello, model: "refund" };
  const other = await openai.chat.completions.create(plain).catch((e) => pacer.resubmit(e, plain));
  assert.equal((await other.wait()).state, "succeeded");
  await assert.rejects(pacer.resubmit(new RangeError(), plain), RangeError);
});

test("a silent gateway neither fails nor holds the application", async () => {
  const silent = createServer((socket) => socket.unref()).listen(0, "127.0.0.1");
  await once(silent, "listening");
  const onDrop = () => assert.fail("even this is harmless");
  const lost = new Pacer({ url: `http://127.0.0.1:${silent.address().port}`, onDrop });
  await lost.run("other", {}, async (run) => {
    // Each would take 2 s if it were waited for.
    for (let i = 0; i < 1100; i++) await run.span("step", "other", () => {});
    assert.equal(await lost.memo(run, "k", () => 1n), 1n);
  });
  await lost.flush();
  assert.equal(lost.dropped, 1102);
  silent.close();
});
