// Follows docs/tutorial.md on the demo, and saves its pictures. It is no part of the test run: docs/ui.md has the command.

import { fileURLToPath } from "node:url";
import { expect } from "@playwright/test";
import { setting, start, test } from "./support";

test.use({ viewport: { width: 1280, height: 720 } });

test("the tutorial's screenshots", async ({ page }) => {
  const save = async (name) => {
    await page.mouse.move(0, 0);
    await page.waitForLoadState("networkidle");
    const path = fileURLToPath(new URL(`../../../docs/${name}`, import.meta.url));
    await page.screenshot({ path, animations: "disabled" });
  };
  const section = (name) => page.getByRole("region", { name });
  const demo = await start(setting("FLAMELAKE_BIN"), [
    "demo",
    "--listen",
    "127.0.0.1:0",
    "--core-price",
    "25",
    "--gb-price",
    "3",
  ]);
  try {
    const findings = await demo.said(/http:\S+findings\S+(?=\n)/);

    await demo.said(/Found: demo leaks/);
    await page.goto(demo.url);
    await expect(section("Open findings")).toContainText("check_for_fraud");
    await expect(section("Costliest libraries")).toBeVisible();
    await save("images/fleet.png");

    await page.getByRole("link", { name: "demo", exact: true }).click();
    await expect(page.getByRole("application", { name: "Flame graph" })).toBeVisible();
    await save("images/explore.png");

    await page.goto(findings);
    const culprit = section("What changed?").getByRole("link", { name: "check_for_fraud" });
    await expect(culprit).toBeVisible();
    await expect(section("When did it start?")).toContainText("check_for_fraud");
    await expect(section("What leaks?")).toContainText("keep_for_audit");
    await save("images/findings.png");

    await culprit.click();
    await expect(page.getByTestId("verdict")).toContainText("(new)");
    await page.getByRole("button", { name: /^Remove focus/ }).click();
    await expect(page.getByTestId("verdict")).not.toContainText("(new)");
    await expect(page.getByRole("application", { name: "Diff flame graph" })).toBeVisible();
    await save("compare.png");

    await page.goto(findings);
    await section("What leaks?").getByRole("link", { name: "keep_for_audit" }).click();
    await expect(page.getByRole("application", { name: /flame graph/i })).toBeVisible();
    await save("images/leak.png");
  } finally {
    await demo.stop("SIGTERM");
  }
});
