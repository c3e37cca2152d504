export const Run = (_: { id: string; tenant?: string | null }) => null;
