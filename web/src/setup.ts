import { createContext } from "preact";
import { useContext } from "preact/hooks";

import type { Row, Setup, Workflow } from "./data";

export const SetupContext = createContext<Setup>({ workflows: [], models: [], tiers: [] });
export const useSetup = () => useContext(SetupContext);

/** Finds the budget of a row's workflow. */
export function useBudgets(): (row: Row | undefined) => Workflow | undefined {
  const { workflows } = useSetup();
  return (row) => workflows.find(({ name }) => name === row?.workflow);
}
