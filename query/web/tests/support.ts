// Starts the real binary, and writes pprof files for it.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import AxeBuilder from "@axe-core/playwright";
import { test as base, expect } from "@playwright/test";

/** A function's name that runs code if it is ever taken for markup. */
export const HOSTILE = `<img src=x onerror="window.hacked=1"><script>window.hacked=1</script>`;

export function setting(name) {
  const value = process.env[name];
  if (!value) throw new Error(`${name} is not set; run the tests with tests/run`);
  return value;
}

export function launch(program, args, options = { env: {} }) {
  const child = spawn(program, args, options);
  const ended = once(child, "exit");
  let log = "";
  for (const stream of [child.stdout, child.stderr]) {
    stream.on("data", (chunk) => {
      log += chunk;
    });
  }
  const said = async (pattern) => {
    await expect.poll(() => log, { timeout: 120_000 }).toMatch(pattern);
    return pattern.exec(log)[0];
  };
  const stop = async (signal = "SIGKILL") => {
    child.kill(signal);
    await ended;
  };
  return { said, stop };
}

export async function start(program, args, options) {
  const running = launch(program, args, options);
  return { ...running, url: await running.said(/http:\/\/127\.0\.0\.1:\d+(?=[\s/])/) };
}

export async function serve(...flags) {
  const store = mkdtempSync(join(tmpdir(), "flamelake-web-"));
  const server = await start(setting("FLAMELAKE_BIN"), [
    "serve",
    "--store",
    store,
    "--listen",
    "127.0.0.1:0",
    ...flags,
  ]);
  const stop = async () => {
    await server.stop();
    rmSync(store, { recursive: true, force: true });
  };
  return { ...server, stop };
}

function varint(value) {
  const bytes = [];
  for (let rest = BigInt(value); bytes.length === 0 || rest > 0n; rest >>= 7n)
    bytes.push(Number(rest & 127n) | (rest > 127n ? 128 : 0));
  return Buffer.from(bytes);
}

const number = (tag, value) => Buffer.concat([varint(tag << 3), varint(value)]);
const nested = (tag, ...parts) =>
  Buffer.concat([varint((tag << 3) | 2), varint(Buffer.concat(parts).length), ...parts]);

/** Ten seconds of CPU. Each sample is its stack from the root, its milliseconds, and perhaps its thread or other labels. */
export function cpuProfile(time, samples) {
  const [strings, functions] = [new Map([["", 0]]), new Map()];
  const place = (table, key, first) => table.get(key) ?? table.set(key, table.size + first).get(key);
  const text = (value) => place(strings, value, 0);
  const parts = [nested(1, number(1, text("cpu")), number(2, text("nanoseconds")))];
  for (const [stack, ms, thread] of samples) {
    const locations = stack.toReversed().map((name) => number(1, place(functions, name, 1)));
    const pairs = Object.entries(typeof thread === "string" ? { thread } : (thread ?? {}));
    const labels = pairs.map(([name, value]) => nested(3, number(1, text(name)), number(2, text(value))));
    parts.push(nested(2, ...locations, number(2, ms * 1e6), ...labels));
  }
  for (const [name, id] of functions) {
    parts.push(nested(4, number(1, id), nested(4, number(1, id), number(2, 42))));
    parts.push(nested(5, number(1, id), number(2, text(name)), number(4, text("src/main.go"))));
  }
  const table = [...strings.keys()].map((value) => nested(6, Buffer.from(value)));
  return Buffer.concat([...parts, ...table, number(9, BigInt(time) * 1_000_000n), number(10, 1e10)]);
}

export async function importAll(url, files) {
  for (const [query, body] of files) {
    expect((await fetch(`${url}/api/v1/import?${query}`, { method: "POST", body })).status).toBe(200);
  }
  await expect.poll(async () => (await (await fetch(`${url}/api/v1/status`)).json()).profiles).toBe(files.length);
}

/** Every test fails on a script error, on an outside request, and if a name has run as code. */
export const test = base.extend({
  page: async ({ page }, use) => {
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (line) => line.text().includes("Content Security Policy") && faults.push(line.text()));
    page.on(
      "request",
      (request) => /^(http:\/\/127\.0\.0\.1:|data:|blob:)/.test(request.url()) || faults.push(request.url()),
    );
    await use(page);
    expect(faults).toEqual([]);
    expect(await page.evaluate(() => window.hacked ?? document.querySelector("img[src=x]"))).toBeNull();
  },
});

/** Every control has a name, axe finds nothing serious, and nothing sticks out at 800 px. */
export async function expectUsable(page) {
  const nameless = /^\s*- (button|link|textbox|combobox|checkbox|switch|radio|progressbar)( \[.*\])?:?$/gm;
  expect((await page.locator("body").ariaSnapshot()).match(nameless)).toBeNull();
  // What is loading or fading is faint on purpose.
  await page.mouse.move(0, 0);
  await expect(page.locator("[aria-busy=true], [data-loading]")).toHaveCount(0);
  await page.waitForTimeout(300);
  const { violations } = await new AxeBuilder({ page }).setLegacyMode().analyze();
  const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
  expect(
    serious.flatMap(({ id, nodes }) => nodes.slice(0, 3).map((node) => `${id}: ${node.html} ${node.failureSummary}`)),
  ).toEqual([]);
  const size = page.viewportSize();
  for (const width of [800, size.width]) {
    await page.setViewportSize({ ...size, width });
    await expect.poll(() => page.evaluate(() => document.documentElement.scrollWidth)).toBeLessThanOrEqual(width);
  }
}

/** Presses Tab until it has the focus, and then `key`. */
export async function byKeyboard(page, target, key = "Enter") {
  await expect(target).toBeAttached();
  for (let presses = 0; !(await target.evaluate((own) => own === document.activeElement)); presses++) {
    expect(presses, "Tab does not reach it").toBeLessThan(120);
    const isBefore = await target.evaluate(
      (own) => own.compareDocumentPosition(document.activeElement) === Node.DOCUMENT_POSITION_FOLLOWING,
    );
    await page.keyboard.press(isBefore ? "Shift+Tab" : "Tab");
  }
  if (key) await page.keyboard.press(key);
}

/** Replaces a field's text. In Firefox `fill` sets it behind React's back, so there it is typed. */
export async function enter(field, text) {
  if (base.info().project.use.browserName !== "firefox") return field.fill(text);
  const { keyboard } = field.page();
  await field.focus();
  await keyboard.press("ControlOrMeta+a");
  await keyboard.press("Backspace");
  await keyboard.type(text);
}

/** Drops files on the page, as from a file manager. Each is a name and its bytes. */
export function drop(page, files) {
  return page.evaluate(
    (all) => {
      const dataTransfer = new DataTransfer();
      for (const [name, bytes] of all) dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
      document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    },
    files.map(([name, bytes]) => [name, [...bytes]]),
  );
}

export async function exported(page, name) {
  await page.getByRole("button", { name: "Export" }).click();
  return downloaded(page, page.getByRole("menuitem", { name }));
}

/** A point of a flame graph: a share of its width, and a level. */
export async function at(graph, share, level) {
  await expect(graph.locator("canvas")).toBeVisible();
  return { position: { x: (await graph.locator("canvas").boundingBox()).width * share, y: level * 20 + 10 } };
}

export async function drag(page, timeline, from, to) {
  await timeline.hover();
  const box = await timeline.boundingBox();
  await page.mouse.move(box.x + box.width * from, box.y + 20);
  await page.mouse.down();
  await page.mouse.move(box.x + box.width * to, box.y + 20, { steps: 3 });
  await page.mouse.up();
}

/** Firefox tells Playwright nothing of a file that a page saves, so its folder is watched. */
async function savedIn(folder, link) {
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder);
  await link.click();
  const whole = () => {
    const names = readdirSync(folder);
    return names.length === 1 && !names[0].endsWith(".part") ? readFileSync(join(folder, names[0])) : "";
  };
  await expect.poll(() => whole().length).toBeGreaterThan(0);
  return whole();
}

export async function downloaded(page, link) {
  const { downloadsPath } = base.info().project.use.launchOptions;
  if (downloadsPath) return savedIn(downloadsPath, link);
  const [download] = await Promise.all([page.waitForEvent("download"), link.click()]);
  return Buffer.concat(await (await download.createReadStream()).toArray());
}
