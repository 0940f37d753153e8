// Hours whose samples have expired.

import { expect } from "@playwright/test";
import { cpuProfile, drag, enter, expectUsable, serve, test } from "./support";

const HOUR = 3_600_000;

test("the timeline reaches back through history, and shows where samples end", async ({ page }) => {
  const server = await serve("--retention", "30d");
  const hour = Math.floor(Date.now() / HOUR) * HOUR;
  for (const [ago, name] of [
    [200, "oldWork"],
    [199, "oldWork"],
    [2, "newWork"],
  ]) {
    const body = cpuProfile(hour - ago * HOUR + 60_000, [[["main", name], 500]]);
    expect((await fetch(`${server.url}/api/v1/push?service=api`, { method: "POST", body })).status).toBe(200);
  }
  await fetch(`${server.url}/api/v1/settings`, { method: "PATCH", body: '{"retention_seconds": 86400}' });
  const status = async () => (await fetch(`${server.url}/api/v1/status`)).json();
  await expect
    .poll(async () => (await status()).history_to, { timeout: 120_000 })
    .toBe(new Date(hour - 198 * HOUR).toISOString().replace(".000", ""));

  await page.goto(`${server.url}/explore`);
  await expect(page.getByText("newWork").first()).toBeVisible();
  await expect(page.getByText(/no samples before/)).toHaveCount(0);
  await page.getByRole("button", { name: /^Time range/ }).click();
  await page.getByRole("button", { name: "All data" }).click();
  await expect(page.getByText(/history: no samples before \d{4}-/)).toBeVisible();
  await expect(page.locator(".plot .history")).toBeVisible();
  await expectUsable(page);
  await drag(page, page.locator(".plot").first(), 0.0001, 0.3);
  await expect(page.getByText("newWork")).toHaveCount(0);
  await expect(page.getByText("oldWork").first()).toBeVisible();
  await expect(page.getByText(/History gives 2 whole hours/)).toBeVisible();

  await page.goto(`${server.url}/rounds`);
  await enter(page.getByLabel("History (days)"), "2");
  await page.getByRole("button", { name: "Save" }).click();
  await page.getByRole("button", { name: "Save and delete" }).click();
  await expect.poll(async () => (await status()).history_to, { timeout: 60_000 }).toBeNull();
  await server.stop();
});
