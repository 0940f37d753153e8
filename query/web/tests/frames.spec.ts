// Chains, groups and recursion in a flame graph, and the way from a trace to its stacks.

import { expect } from "@playwright/test";
import { at, cpuProfile, expectUsable, exported, importAll, serve, test } from "./support";

const PROLOGUE = Array.from({ length: 40 }, (_, at) => `${["std", "core"][at % 2]}::start::step${at}`);
const TRACE = "0af7651916cd43dd8448eb211c80319c";
let server = null;

test.beforeAll(async () => {
  server = await serve("--trace-url", "https://tracing.example/{trace}?span={span}");
  const deep = Array.from({ length: 60 }, (_, at) => `shop::deep${at}`);
  const samples = [
    [
      [...PROLOGUE, "shop::order", "json::parse", "json::parse", "json::token"],
      600,
      { trace_id: TRACE, span_id: "00000000000000aa" },
    ],
    [[...PROLOGUE, "shop::order", "json::parse"], 100],
    [[...PROLOGUE, "shop::order"], 300],
  ];
  const ladder = deep.map((_, at) => [deep.slice(0, at + 1), at === 59 ? 500 : 20]);
  await importAll(server.url, [
    ["service=shop", cpuProfile(Date.parse("2026-01-01T00:00:00Z"), samples)],
    ["service=deep", cpuProfile(Date.parse("2026-02-01T00:00:00Z"), ladder)],
  ]);
});
test.afterAll(() => server.stop());

const tip = (page, row, expected) =>
  expect(async () => {
    const graph = page.getByRole("application", { name: "Flame graph" });
    await graph.hover(await at(graph, 0.1, row));
    await expect(page.getByRole("tooltip")).toContainText(expected, { timeout: 500 });
  }).toPass({ timeout: 30_000 });

test("a chain is one row until it is opened, and a link scrolls to its function", async ({ page }) => {
  await page.setViewportSize({ width: 1280, height: 720 });
  await page.goto(`${server.url}/?service=shop`);
  await tip(page, 2, "shop::order");
  await tip(page, 1, "40 frames");
  await page.mouse.down();
  await page.mouse.up();
  await tip(page, 2, "core::start::step1");
  await page.goto(`${server.url}/?service=deep&show=shop::deep59`);
  await expect(page.locator(".outline.sought")).toBeInViewport();
});

test("frames are grouped by package, and recursion is folded", async ({ page }) => {
  await page.goto(`${server.url}/?service=shop&hide=start`);
  await page.getByRole("button", { name: "Frames" }).click();
  await page.getByRole("switch", { name: "Fold recursion" }).click({ force: true });
  await tip(page, 3, "json::token");
  await page.getByLabel("Group by").selectOption("package");
  await expect(page.getByRole("table", { name: "Functions" }).locator("tbody tr")).toHaveText([
    /^json700.00 ms/,
    /^shop300.00 ms/,
  ]);
  await page.keyboard.press("Escape");
  expect(String(await exported(page, "Folded text"))).toBe("shop 300000000\nshop;json 700000000\n");
});

test("a trace's link opens its stacks, and they lead back to the trace", async ({ page }) => {
  await page.goto(`${server.url}/?trace=${TRACE.toUpperCase()}`);
  await expect(page.getByTestId("summary")).toContainText("600.00 ms");
  await page.goto(`${server.url}/?service=shop`);
  await page.getByText("Traces", { exact: true }).click();
  const row = page.getByRole("table", { name: "Traces" }).locator("tbody tr");
  await expect(row).toContainText("600.00 ms");
  await expect(row.getByRole("link", { name: "Open the trace" })).toHaveAttribute(
    "href",
    `https://tracing.example/${TRACE}?span=00000000000000aa`,
  );
  await expectUsable(page);
  await row.getByRole("link", { name: TRACE }).click();
  await expect(page.getByTestId("summary")).toContainText("600.00 ms");
});
