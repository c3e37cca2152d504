export const Attention = () => null;
