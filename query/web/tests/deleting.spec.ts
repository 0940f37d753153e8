// Deleting profiles, and the budget's warning.

import { randomBytes } from "node:crypto";
import { expect } from "@playwright/test";
import { cpuProfile, enter, expectUsable, HOSTILE, importAll, serve, test } from "./support";

let [server] = [];
test.beforeEach(async () => {
  server = await serve("--budget", "1MiB");
});
test.afterEach(() => server.stop());

test("an import and a selector's profiles are shown first, and then deleted", async ({ page }) => {
  const file = (minutes) => cpuProfile(Date.now() - minutes * 60_000, [[["main"], minutes]]);
  await importAll(server.url, [
    ["service=wrong", file(1)],
    [`service=${encodeURIComponent(HOSTILE)}&label=user=ann`, file(2)],
    ["service=api&label=user=ann", file(120)],
  ]);
  await page.goto(`${server.url}/import`);
  const [rows, dialog] = [
    page.getByRole("table", { name: "Stored imports" }).getByRole("row"),
    page.getByRole("dialog"),
  ];
  await expect(rows).toHaveCount(3);
  await expectUsable(page);
  await rows.filter({ hasText: "wrong" }).getByRole("button", { name: "Delete" }).click();
  await dialog.getByRole("button", { name: "Go back" }).click();
  await expect(rows).toHaveCount(3);
  await rows.filter({ hasText: "wrong" }).getByRole("button", { name: "Delete" }).click();
  await dialog.getByRole("button", { name: "Delete for good" }).click();
  await expect(rows).toHaveCount(2);

  const show = page.getByRole("button", { name: "Show what would go" });
  await enter(page.getByLabel("Selector"), "user=bob");
  await show.click();
  await expect(page.getByText("No profile matches.")).toBeVisible();
  await enter(page.getByLabel("Selector"), "user=ann");
  await enter(page.getByLabel("From"), "1h");
  await show.click();
  await expect(dialog).toContainText("Delete 1 profile?");
  await expect(dialog).toContainText(HOSTILE);
  await dialog.getByRole("button", { name: "Delete for good" }).click();
  await expect(page.getByText("Deleted 1 profile.")).toBeVisible();
  await expect(rows).toHaveText([/api/]);
});

test("every page says when the budget has cut the retention short", async ({ page }) => {
  for (const hours of [6, 5, 4, 3, 2]) {
    const body = Array.from({ length: 250 }, () => `main;${randomBytes(1000).toString("hex")} 1`).join("\n");
    const reply = await fetch(`${server.url}/api/v1/push?service=api&time=${hours}h`, { method: "POST", body });
    expect(reply.status).toBe(200);
  }
  await server.said(/deleted before their time/);
  for (const name of ["", "targets"]) {
    await page.goto(`${server.url}/${name}`);
    await expect(page.getByRole("alert", { name: "Budget" })).toContainText("cut the retention");
  }
});
