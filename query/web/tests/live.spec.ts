// One view shows one set of profiles, while more keep coming.

import { expect } from "@playwright/test";
import { at, cpuProfile, enter, exported, serve, test } from "./support";

const SECOND = 1000;

test("profiles that arrive late change nothing until Refresh", async ({ page }) => {
  const server = await serve("--flush-after", "0s");
  const status = async () => (await fetch(`${server.url}/api/v1/status`)).json();
  let pushed = 0;
  const push = async (ago, ms) => {
    const body = cpuProfile(Date.now() - ago * SECOND, [
      [["main", "serve"], ms],
      [["main", "flush"], 100],
    ]);
    await fetch(`${server.url}/api/v1/push?service=api&instance=a`, { method: "POST", body });
    pushed += 1;
    await expect.poll(async () => (await status()).profiles).toBe(pushed);
  };
  const summary = page.getByTestId("summary");
  const copyLink = async () => {
    await page.getByRole("button", { name: /Copy link|Copied/ }).click();
    return page.evaluate(() => window.copied);
  };
  await page.addInitScript(() => {
    const writeText = async (text) => {
      window.copied = text;
    };
    Object.defineProperty(navigator, "clipboard", { value: { writeText } });
  });
  try {
    await push(200, 300);
    await push(40, 500);
    await page.goto(`${server.url}/?service=api&type=cpu&from=5m`);
    await expect(summary).toContainText(/1\.00 s .* 2 profiles/);
    // Enough of them that their blocks are merged with the first two.
    for (let late = 0; late < 12; late++) await push(185 - 11 * late, 900);
    await expect(page.getByRole("button", { name: "Newer data: refresh" })).toBeVisible();

    await enter(page.getByLabel("Search functions"), "(?i).");
    await expect(page.getByText("100% matched (1.00 s)")).toBeVisible();
    expect(String(await exported(page, "Folded text"))).toBe("main;flush 200000000\nmain;serve 800000000\n");
    const graph = page.getByRole("application", { name: "Flame graph" });
    await graph.click(await at(graph, 0.9, 2));
    expect(String(await exported(page, "Folded text"))).toBe("main;flush 200000000\n");
    const link = await copyLink();

    await page.getByRole("link", { name: "Compare with before" }).click();
    const verdict = page.getByTestId("verdict");
    await expect(verdict).toContainText("0.040 cores → 0.060 cores");
    const comparison = await copyLink();
    await page.getByRole("link", { name: "Targets" }).click();
    await page.goBack();
    await page.goBack();
    await expect(summary).toContainText("2 profiles");
    await page.getByRole("button", { name: "Newer data: refresh" }).click();
    await expect(summary).toContainText("14 profiles");

    await page.getByRole("switch", { name: "Live" }).click({ force: true });
    await push(20, 700);
    await expect(summary).toContainText("15 profiles");

    await page.route(/format=pprof/, (route) => route.fulfill({ status: 503, json: { message: "the store is away" } }));
    await page.getByRole("button", { name: "Export" }).click();
    await page.getByRole("menuitem", { name: "pprof" }).click();
    await expect(page.getByRole("alert")).toHaveText("The download failedThe store is away");

    await page.goto(comparison);
    await expect(verdict).toContainText("0.040 cores → 0.060 cores");
    await page.goto(link);
    await expect(summary).toContainText(/1\.00 s .* 2 profiles/);
    await expect(page.getByTestId("zoomed")).toHaveText("flush");
  } finally {
    await server.stop();
  }
});
