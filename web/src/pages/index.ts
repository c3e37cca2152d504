// Every page, in the order of the navigation.
import { FILTERS } from "../place";
import { Alerts } from "./alerts";
import { Capacity } from "./capacity";
import { Features } from "./features";
import { Findings } from "./findings";
import { Calls, Runs } from "./lists";
import { CHANGE_PAGES, MANAGE_PAGES } from "./manage";
import { Models } from "./models";
import { Overview } from "./overview";
import type { Page } from "./page";

const filters = FILTERS;

export const SECTIONS: Record<string, Page[]> = {
  Investigate: [
    { name: "", title: "Overview", about: "", Body: Overview, filters },
    {
      name: "findings",
      title: "Findings",
      about: "why, and what to change",
      Body: Findings,
      filters: ["workflow"],
    },
    { name: "runs", title: "Runs", about: "", Body: Runs, filters },
    { name: "calls", title: "Calls", about: "", Body: Calls, filters },
    {
      name: "alerts",
      title: "Alerts",
      about: "",
      Body: Alerts,
      filters: ["workflow"],
      isTimeless: true,
    },
  ],
  Measure: [
    { name: "features", title: "Features", about: "each run as a whole", Body: Features, filters },
    { name: "models", title: "Models", about: "each call by itself", Body: Models, filters },
    {
      name: "capacity",
      title: "Capacity",
      about: "queues and engines",
      Body: Capacity,
      filters: [],
    },
  ],
  Improve: CHANGE_PAGES,
  Manage: MANAGE_PAGES,
};

export function pageNamed(name: string): Page | undefined {
  return Object.values(SECTIONS)
    .flat()
    .find((page) => page.name === name);
}
