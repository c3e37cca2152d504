// The pages on which things are changed, and those about customers.
import "../style/manage.css";

import { Experiments } from "./experiments";
import { Jobs } from "./jobs";
import { Keys } from "./keys";
import type { Page } from "./page";
import { TENANT_FILTERS, Tenants } from "./tenants";
import { Usage } from "./usage";
import { WhatIf } from "./whatif";

export const CHANGE_PAGES: Page[] = [
  {
    name: "whatif",
    title: "Try a change",
    about: "on past calls",
    Body: WhatIf,
    filters: ["workflow"],
  },
  { name: "experiments", title: "Experiments", about: "on live calls", Body: Experiments },
];

export const MANAGE_PAGES: Page[] = [
  {
    name: "tenants",
    title: "Tenants",
    about: "and their plans",
    Body: Tenants,
    filters: TENANT_FILTERS,
  },
  { name: "usage", title: "Usage", about: "limits and bills", Body: Usage },
  { name: "keys", title: "Keys", about: "and the audit log", Body: Keys },
  { name: "jobs", title: "Jobs", about: "", Body: Jobs },
];
