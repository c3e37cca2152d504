import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

const markup = "Names come from callers, so nothing is ever parsed as HTML.";

export default [
  js.configs.recommended,
  ...typescript.configs.strict,
  { files: ["*.mjs"], languageOptions: { globals: globals.node } },
  {
    rules: {
      eqeqeq: ["error", "always", { null: "ignore" }],
      "no-restricted-syntax": [
        "error",
        { selector: "JSXIdentifier[name=dangerouslySetInnerHTML]", message: markup },
        { selector: "Identifier[name=/^(inner|outer|insertAdjacent)HTML$/]", message: markup },
      ],
    },
  },
];
