// The front page.

import { expect } from "@playwright/test";
import { cpuProfile, expectUsable, HOSTILE, serve, test } from "./support";

const MINUTE = 60_000;

test("the front page shows the fleet's costs and a slow deploy, which can be muted", async ({ page }) => {
  const server = await serve("--core-price", "100", "--currency", "EUR");
  const push = (query, ago, samples) =>
    fetch(`${server.url}/api/v1/push?${query}`, {
      method: "POST",
      body: cpuProfile(Date.now() - ago * MINUTE, samples),
    });
  const section = (name) => page.getByRole("region", { name });
  try {
    await page.goto(server.url);
    await expect(page.getByText("Waiting for the first profile")).toBeVisible();
    for (let ago = 45; ago > 0; ago--) {
      const usual = [
        [["main", "encoding/json.Marshal"], 2990 + (ago % 3) * 10],
        [["main", "shop.render"], 3010 - (ago % 3) * 10],
      ];
      const slow = ago <= 15 ? [[["main", HOSTILE], 3000]] : [];
      await push(`service=api&instance=a&label=version=${slow.length + 1}`, ago, [...usual, ...slow]);
      await push(`service=${encodeURIComponent(HOSTILE)}&instance=b`, ago, [[["encoding/json.Valid"], 1000]]);
    }
    const finding = section("Open findings").getByRole("link", { name: /api 2 costs 0\.300 cores more/ });
    await expect(finding).toBeVisible({ timeout: 60_000 });
    await expect(section("Latest deploys")).toContainText(/regressed.*against 1\./s);

    await page.getByLabel("Last").selectOption("1h");
    const rows = (name) => section(name).locator("tbody tr");
    await expect(rows("Services")).toHaveText([
      /All services0\.800 cores.*€/,
      /api0\.700 cores/,
      /0\.100 cores.*€10\.00/,
    ]);
    await expect(rows("Costliest libraries").first()).toHaveText(/encoding\/json0\.400 cores50\.0%€40\.00/);
    await expectUsable(page);

    await section("Open findings").getByRole("button", { name: "Mute" }).click();
    await expect(finding).toBeHidden();
    await page.getByRole("switch", { name: "Show 1 muted or resolved" }).click({ force: true });
    await finding.click();
    await expect(page.getByRole("application", { name: "Diff flame graph" })).toBeVisible();
    await expect(page.getByTestId("verdict")).toContainText("0.300 cores (new)");
    await page.goBack();
    await rows("Costliest libraries").first().getByRole("link").click();
    await expect(page.getByText(/50\.0% matched/)).toBeVisible();
    await page.goBack();
    await section("Costliest functions").getByRole("link", { name: "shop.render" }).click();
    await expect(page.getByRole("main", { name: "Explore" })).toContainText("Callers");
  } finally {
    await server.stop();
  }
});
