// ESLint's recommended rules. Paths are from the top folder, where `make lint-js` runs.
import { readdirSync, readFileSync } from "node:fs";
import js from "@eslint/js";
import globals from "globals";

const STATIC = "qkov/report/explorer/static";
const NOT_SOURCE = [".*/", "data/", "reports/", "tests/data/"];
const TOP_LEVEL_NAME = /^(?:async )?(const|let|class|function) ([\w$]+)/gm;

const scripts = readdirSync(STATIC).filter((name) => name.endsWith(".js"));

function declaredIn(script) {
  const found = readFileSync(`${STATIC}/${script}`, "utf8").matchAll(TOP_LEVEL_NAME);
  return [...found].map(([, keyword, name]) => [name, keyword === "let" ? "writable" : "readonly"]);
}

/** The explorer's scripts are no modules: each sees what the others declare. */
function explorerScript(script) {
  const shared = scripts.filter((other) => other !== script).flatMap(declaredIn);
  return {
    files: [`${STATIC}/${script}`],
    languageOptions: {
      sourceType: "script",
      globals: { ...globals.browser, ...Object.fromEntries(shared) },
    },
    rules: { "no-unused-vars": ["error", { vars: "local" }] },
  };
}

export default [
  { ignores: NOT_SOURCE },
  js.configs.recommended,
  ...scripts.map(explorerScript),
];
