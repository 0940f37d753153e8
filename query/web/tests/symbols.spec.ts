// From a stripped program's addresses to its names and its code.

import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { expect } from "@playwright/test";
import { expectUsable, HOSTILE, serve, setting, test } from "./support";

const SOURCES = resolve("../../tests/programs/native");

let [server, folder] = [];
test.beforeEach(async () => {
  folder = mkdtempSync(join(tmpdir(), "flamelake-web-"));
  server = await serve("--source", SOURCES);
});
test.afterEach(async () => {
  await server.stop();
  rmSync(folder, { recursive: true });
});

test("an upload names a stored profile, whose function then shows its code", async ({ page }) => {
  const run = (program, ...args) => execFileSync(program, args, { cwd: folder, stdio: "pipe" });
  run("gcc", "-O2", "-g", "-pthread", "-Wl,--build-id", "-o", "whole", join(SOURCES, "work.c"));
  run("strip", "-o", "solver", "whole");
  run(setting("FLAMELAKE_BIN"), "record", "--server", server.url, "--", "./solver", "1");

  await page.goto(server.url);
  await page.getByRole("link", { name: "Symbols" }).click();
  const unnamed = page.getByRole("table", { name: "Binaries without names" }).getByRole("row");
  await expect(unnamed.filter({ hasText: "solver" })).toContainText("It is stripped");
  await expectUsable(page);

  const files = page.getByLabel("Binaries to upload");
  await files.setInputFiles({ name: HOSTILE, mimeType: "text/plain", buffer: Buffer.from("notes") });
  await expect(page.getByText(`${HOSTILE} is not an ELF file`)).toBeVisible();
  await files.setInputFiles(join(folder, "whole"));
  const stored = page.getByRole("table", { name: "Binaries with symbols" }).getByRole("row");
  await expect(stored.filter({ hasText: "whole" })).toContainText("Functions and lines");
  await expect(unnamed.filter({ hasText: "solver" })).toHaveCount(0);

  await page.getByRole("link", { name: "Explore" }).click();
  await page.getByRole("link", { name: "planted_inlined" }).click();
  const lines = page.getByRole("table", { name: "Lines" }).getByRole("row");
  await expect(lines.filter({ hasText: "The hot line" })).toContainText(/\d m?s/);
  await expectUsable(page);

  await page.getByRole("link", { name: "Symbols" }).click();
  await page.getByRole("button", { name: "Delete the symbols of whole" }).click();
  await page.getByRole("dialog").getByRole("button", { name: "Delete" }).click();
  await expect(unnamed.filter({ hasText: "solver" })).toContainText("Upload this build");
});
