// Works beside the official OpenAI and Anthropic SDKs, for applications that call through pacer.
export { context, withStatus, type ContextItem, type StatusEvent } from "./calls.js";
export { Pacer, type PacerOptions, type RunOptions, type SubmitOptions } from "./client.js";
export { PacerError } from "./http.js";
export type { Job, JobResult, JobState } from "./jobs.js";
export type { CallOptions, Run, Span, SpanKind } from "./runs.js";
