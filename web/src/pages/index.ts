// Every page, in the order of the navigation.
import type { ComponentChildren } from "preact";

import { FILTERS } from "../place";
import { Alerts } from "./alerts";
import { Capacity } from "./capacity";
import { Experiments } from "./experiments";
import { Features } from "./features";
import { Findings } from "./findings";
import { Jobs } from "./jobs";
import { Keys } from "./keys";
import { Calls, Runs } from "./lists";
import { Models } from "./models";
import { Overview } from "./overview";
import { TENANT_FILTERS, Tenants } from "./tenants";
import { Usage } from "./usage";
import { WhatIf } from "./whatif";

export interface Page {
  /** As the URL's `page` has it. */
  name: string;
  title: string;
  about?: string;
  Body: () => ComponentChildren;
  /** Those that it obeys. Without this it shows the present, and has no time range. */
  filters?: string[];
  /** It has no time range, though it has filters. */
  isTimeless?: boolean;
}

const all = { filters: FILTERS };
const byWorkflow = { filters: ["workflow"] };
const byTenant = { filters: ["tenant"], isTimeless: true };

export const SECTIONS: Record<string, Page[]> = {
  Investigate: [
    { name: "", title: "Overview", Body: Overview, ...all },
    {
      name: "findings",
      title: "Findings",
      about: "why, and what to change",
      Body: Findings,
      ...byWorkflow,
    },
    { name: "runs", title: "Runs", Body: Runs, ...all },
    { name: "calls", title: "Calls", Body: Calls, ...all },
    { name: "alerts", title: "Alerts", Body: Alerts, ...byWorkflow, isTimeless: true },
  ],
  Measure: [
    { name: "features", title: "Features", about: "by run", Body: Features, ...all },
    { name: "models", title: "Models", about: "by call", Body: Models, ...all },
    {
      name: "capacity",
      title: "Capacity",
      about: "queues and engines",
      Body: Capacity,
      filters: [],
    },
  ],
  Improve: [
    { name: "whatif", title: "Try a change", about: "on past calls", Body: WhatIf, ...byWorkflow },
    { name: "experiments", title: "Experiments", about: "on live calls", Body: Experiments },
  ],
  Manage: [
    {
      name: "tenants",
      title: "Tenants",
      about: "and their plans",
      Body: Tenants,
      filters: TENANT_FILTERS,
    },
    { name: "usage", title: "Usage", about: "limits and bills", Body: Usage, ...byTenant },
    { name: "keys", title: "Keys", about: "and the audit log", Body: Keys, ...byTenant },
    { name: "jobs", title: "Jobs", Body: Jobs },
  ],
};

export function pageNamed(name: string): Page | undefined {
  return Object.values(SECTIONS)
    .flat()
    .find((page) => page.name === name);
}
