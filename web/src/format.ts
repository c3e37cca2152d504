// Figures are spelled as `pacer report` spells them.
export type Amount = number | null | undefined;
export type Format = (value: Amount) => string;

const known = (format: (value: number) => string) => (value: Amount) =>
  value == null || !Number.isFinite(value) ? "–" : format(value);
const threeDigits = (value: number) => value.toFixed(value < 9.995 ? 2 : value < 99.95 ? 1 : 0);
const pair = (small: number, unit: string, smallUnit: string) =>
  `${Math.floor(small / 60)}${unit}${String(small % 60).padStart(2, "0")}${smallUnit}`;

export const duration = known((ms) => {
  const [seconds, minutes] = [Math.round(ms / 1000), Math.round(ms / 60_000)];
  if (ms < 0.005) return ms === 0 ? "0ms" : `${ms.toFixed(3)}ms`;
  if (ms < 999.5) return `${threeDigits(ms)}ms`;
  if (seconds < 120) return `${threeDigits(ms / 1000)}s`;
  if (seconds < 3600) return pair(seconds, "m", "s");
  return minutes < 48 * 60 ? pair(minutes, "h", "m") : `${(minutes / 1440).toFixed(1)}d`;
});

export const count = known((value) => Math.round(value).toLocaleString("en-US"));

/** "1 call", "2 calls". */
export const plural = (amount: Amount, noun: string, many = `${noun}s`) =>
  `${count(amount)} ${count(amount) === "1" ? noun : many}`;

/** A length of time as a configuration file has it: in the largest unit that divides it. */
export function exactDuration(seconds: number): string {
  const units = { d: 86_400, h: 3600, m: 60 };
  const [unit = "s", size = 1] = Object.entries(units).find(([, size]) => !(seconds % size)) ?? [];
  return `${seconds / size}${unit}`;
}

export const rate = known((value) => {
  if (value === 0 || value >= 99.95) return count(value);
  return value < 0.005 ? "<0.01" : threeDigits(value);
});

export const share = known((fraction) => {
  if (fraction === 0 || fraction >= 1) return `${(fraction * 100).toFixed(0)}%`;
  if (fraction < 0.0005) return "<0.1%";
  return fraction >= 0.9995 ? ">99.9%" : `${(fraction * 100).toFixed(1)}%`;
});

export const usd = known((value) => {
  if (value > 0 && value < 5e-7) return "<$0.000001";
  return `$${value.toFixed(value === 0 ? 0 : value < 0.01 ? 6 : value < 1 ? 4 : 2)}`;
});

/** "$0.50", and "$0.0062". */
export const money: Format = (value) => usd(value).replace(/(\.\d\d\d*?)0+$/, "$1");

/** Without zeros that say nothing, for axes and limits. */
export const brief = (text: string) => text.replace(/\.0+(?=\D*$)|(\.\d*[1-9])0+(?=\D*$)/, "$1");

/** The format that a report column or a trace field calls for, by its name. */
export function formatOf(column: string): Format {
  if (column.endsWith(".n")) return count;
  if (/_ms(\.|$)/.test(column)) return duration;
  if (/usd|cost/.test(column)) return usd;
  if (/_per_s|^(goodput|arrival_rate|completed_rate|burn_rate)$/.test(column)) return rate;
  return /_rate$|^(attainment|accuracy|kv_use)$/.test(column) ? share : count;
}

const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" } as const;
const DAY = { month: "short", day: "numeric" } as const;
export const day = (at: Date) => at.toLocaleDateString("en-US", DAY);
export const clock = (at: Date, seconds = true) =>
  at.toLocaleTimeString("en-US", seconds ? { ...CLOCK, second: "2-digit" } : CLOCK);

/** In the browser's time zone, with the day unless it is today. */
export function moment(time: string | number | null | undefined, seconds = true): string {
  const at = new Date(time ?? NaN);
  if (Number.isNaN(at.getTime())) return "–";
  const isToday = at.toDateString() === new Date().toDateString();
  return isToday ? clock(at, seconds) : `${day(at)}, ${clock(at, seconds)}`;
}

/** Without an end, it still lasts. */
export function period(from: number, to: number | null): string {
  return to == null ? `since ${moment(from)}` : `from ${moment(from)} to ${moment(to)}`;
}

/** The browser's time zone, such as "GMT+9". */
export function zone(time: string | number = Date.now()): string {
  const parts = new Intl.DateTimeFormat("en-US", { timeZoneName: "short" });
  return parts.formatToParts(new Date(time)).at(-1)?.value ?? "";
}

/** Controls and direction overrides become escapes, so that no name can pass for another. */
export function printable(text: string): string {
  return text.replace(
    /[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu,
    (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

export const printableLines = (text: string) => text.split("\n").map(printable).join("\n");

/** One of pacer's, with its times moved from UTC to the browser's zone. */
export function sentence(text: string): string {
  return printable(text).replace(/\d{4}-\d\d-\d\dT[\d:.]+Z/g, (time) => moment(time));
}

/** "noisy_tenant" gives "Noisy tenant". */
export function titled(name: string): string {
  return name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");
}
