import type { ComponentChildren } from "preact";

export interface Page {
  /** As the URL's `page` has it. */
  name: string;
  title: string;
  about: string;
  Body: () => ComponentChildren;
  /** Those that it obeys. Without this it shows the present, and has no time range. */
  filters?: string[];
  /** It shows the present, though it has filters. */
  isTimeless?: boolean;
}
