// Imported files: dropping, listing and comparing them.

import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "@playwright/test";
import { withRolesApart } from "./apart";
import { byKeyboard, cpuProfile, drop, enter, expectUsable, serve, setting, start, test } from "./support";

const START = Date.parse("2026-01-01T03:00:00Z");
const file = (name, minute, ms) => [name, cpuProfile(START + minute * 60_000, [[["main", "work"], ms]])];
const [BEFORE, AFTER] = [file("before.pb", 0, 1000), file("after.pb", 5, 2380)];

async function expectComparison(page) {
  await expect(page.getByTestId("verdict")).toContainText("(+138%)", { timeout: 90_000 });
  await expect(page.getByRole("region", { name: "Baseline" })).toContainText("before.pb");
  await expect(page.getByRole("region", { name: "Comparison" })).toContainText("after.pb");
}

test("every file of a drop is accounted for, and any two can be compared", async ({ page }) => {
  const server = await serve();
  try {
    await page.goto(`${server.url}/import`);
    await enter(page.getByLabel("Service"), "typed");
    await page.getByRole("link", { name: "Targets" }).click();
    await drop(
      page,
      Array.from({ length: 20 }, (_, at) => file(`${at}.pb`, at + 10, 50)),
    );
    await drop(page, [BEFORE, AFTER, ["notes.txt", Buffer.from("GET /health")]]);
    await expect(page.getByText("22 files imported, 1 refused")).toBeVisible({ timeout: 90_000 });
    await expect(page.getByRole("table", { name: "Stored imports" })).not.toContainText("typed");
    await expectUsable(page);
    await page.getByRole("link", { name: "Open the 22 cpu files as one graph" }).click();
    await expect(page.getByTestId("summary")).toContainText(/4\.38 s.*22 profiles/);

    await byKeyboard(page, page.getByRole("link", { name: "Compare with another file" }));
    for (const name of ["after.pb", "before.pb"]) await byKeyboard(page, page.getByLabel(`Choose ${name}`), "Space");
    await byKeyboard(page, page.getByRole("link", { name: "Compare these two" }));
    await expectComparison(page);

    await drop(page, [["both.folded", Buffer.from("main;work 10 30\n")]]);
    await expect(page.getByTestId("verdict")).toContainText("10 → 30");
  } finally {
    await server.stop();
  }
});

test("open with two files shows their comparison", async ({ page }) => {
  const folder = mkdtempSync(join(tmpdir(), "flamelake-files-"));
  for (const [name, bytes] of [BEFORE, AFTER]) writeFileSync(join(folder, name), bytes);
  const open = await start(setting("FLAMELAKE_BIN"), ["open", "before.pb", "after.pb"], { cwd: folder, env: {} });
  try {
    await page.goto(await open.said(/http:\S+compare\S+(?=\n)/));
    await expectComparison(page);
  } finally {
    await open.stop("SIGTERM");
    rmSync(folder, { recursive: true });
  }
});

test("imports and pins work with the roles apart, on Kafka and a bucket", async ({ page }) => {
  test.slow();
  await withRolesApart(async (url) => {
    await page.goto(url);
    await expect(page.getByRole("heading", { name: "Waiting for the first profile" })).toBeVisible();
    await drop(page, [AFTER, BEFORE]);
    await expectComparison(page);

    await page.getByRole("link", { name: "Findings" }).click();
    await byKeyboard(page, page.getByLabel("Note", { exact: true }), "");
    await page.keyboard.type("the slow build\n");
    const pins = page.getByRole("region", { name: "Pins" });
    await expect(pins.getByRole("link")).toHaveText("the slow build");
    await byKeyboard(page, pins.getByRole("button", { name: "Delete" }));
    await byKeyboard(page, page.getByRole("button", { name: "Delete it" }));
    await expect(pins.getByRole("link")).toHaveCount(0);

    await page.getByRole("link", { name: "Import" }).click();
    const rows = page.getByRole("table", { name: "Stored imports" }).getByRole("row");
    await rows.filter({ hasText: "after.pb" }).getByRole("button", { name: "Delete" }).click();
    await page.getByRole("button", { name: "Delete for good" }).click();
    await expect(rows).toHaveText([/before\.pb/]);
  });
});
