import { remembered, shared } from "./shared";

const chosen = remembered("localStorage", "pacer-theme");
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const preferred = () => (prefersDark.matches ? "dark" : "light");
const theme = shared("");

function apply() {
  document.documentElement.dataset.theme = chosen.get() || preferred();
  theme.set(chosen.get() || preferred());
}
prefersDark.addEventListener("change", apply);
apply();

export const useTheme = theme.use;

/** Switching back to the system's theme means following it again. */
export function switchTheme() {
  const next = theme.get() === "dark" ? "light" : "dark";
  chosen.set(next === preferred() ? "" : next);
  apply();
}
