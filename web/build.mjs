// node build.mjs CACHE_DIR OUTPUT.c
// Bundles the dashboard into one page, and writes it as C for app/admin/dashboard.c.
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import fs from "node:fs";
import { createRequire } from "node:module";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";

const here = path.dirname(fileURLToPath(import.meta.url));
const read = (name) => fs.readFileSync(path.join(here, name), "utf8");
const sha256 = (text, encoding) => createHash("sha256").update(text).digest(encoding);

// Once for each lock file. A folder gets its name only when it is whole, so builds can race.
function installPackages(cache) {
  const version = sha256(read("package-lock.json"), "hex").slice(0, 16);
  const folder = path.resolve(cache, `${process.arch}-${version}`);
  if (fs.existsSync(folder)) return folder;
  fs.mkdirSync(cache, { recursive: true });
  const draft = fs.mkdtempSync(`${folder}.`);
  try {
    for (const name of ["package.json", "package-lock.json"])
      fs.copyFileSync(path.join(here, name), path.join(draft, name));
    const flags = ["--omit=dev", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"];
    execFileSync("npm", ["ci", ...flags], { cwd: draft, stdio: ["ignore", "ignore", "inherit"] });
    fs.chmodSync(draft, 0o755);
    fs.renameSync(draft, folder);
  } catch (error) {
    if (error.code === "ENOENT" && error.path === "npm") {
      const advice = "Install it, or build without the dashboard: -DPACER_DASHBOARD=OFF";
      throw new Error(`npm is not on PATH. ${advice}`, { cause: error });
    }
    if (!fs.existsSync(folder)) throw error;
  } finally {
    fs.rmSync(draft, { recursive: true, force: true });
  }
  return folder;
}

async function bundle(packages) {
  const esbuild = createRequire(path.join(packages, "package.json"))("esbuild");
  // Never from web/node_modules, which may be older than the lock file.
  const lockedPackages = (build) =>
    build.onResolve({ filter: /^(preact|uplot)/ }, ({ path, kind, resolveDir }) =>
      resolveDir === packages ? undefined : build.resolve(path, { kind, resolveDir: packages }),
    );
  const { outputFiles } = await esbuild.build({
    entryPoints: [path.join(here, "src/main.tsx")],
    plugins: [{ name: "locked", setup: lockedPackages }],
    target: ["chrome111", "firefox121", "safari16.4"],
    outdir: "unwritten",
    bundle: true,
    minify: true,
    write: false,
  });
  return [".js", ".css"].map((end) => outputFiles.find((file) => file.path.endsWith(end)).text);
}

function headersFor(script, style) {
  const policy = [
    "default-src 'none'",
    `script-src 'sha256-${sha256(script, "base64")}'`,
    `style-src 'sha256-${sha256(style, "base64")}'`,
    "connect-src 'self'",
    "img-src data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
  ];
  return `content-security-policy: ${policy.join("; ")}\r\n`;
}

const [cache, output] = process.argv.slice(2);
const [script, style] = await bundle(installPackages(cache));
const page = read("src/index.html")
  .replace("<style></style>", () => `<style>${style}</style>`)
  .replace("<script></script>", () => `<script>${script}</script>`);
const bytes = gzipSync(page, { level: 9 });
fs.writeFileSync(
  output,
  `#include "app/admin/dashboard_page.h"
static const unsigned char gzip[] = {${bytes.join(",").replace(/(\d+,){32}/g, "$&\n")}};
const struct dashboard_page dashboard_page = {
    .gzip = {(const char *)gzip, sizeof gzip},
    .size = ${Buffer.byteLength(page)},
    .etag = ${JSON.stringify(`W/"${sha256(page, "hex").slice(0, 16)}"`)},
    .headers = ${JSON.stringify(headersFor(script, style))},
};
`,
);
