// The pages on which things are changed, and those about customers.
import { Jobs } from "./jobs";
import type { Page } from "./page";
import { TENANT_FILTERS, Tenants } from "./tenants";

export const CHANGE_PAGES: Page[] = [];

export const MANAGE_PAGES: Page[] = [
  {
    name: "tenants",
    title: "Tenants",
    about: "and their tiers",
    Body: Tenants,
    filters: TENANT_FILTERS,
  },
  { name: "jobs", title: "Jobs", about: "", Body: Jobs },
];
