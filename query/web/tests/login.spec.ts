// A server with tokens.

import { expect } from "@playwright/test";
import { cpuProfile, enter, expectUsable, serve, test } from "./support";

test("a shared link opens after the login, which has its token's rights and can end", async ({ page, context }) => {
  const server = await serve("--read-token", "reader", "--admin-token", "keeper");
  const logIn = async (token) => {
    await enter(page.getByLabel("Token", { exact: true }), token);
    await page.keyboard.press("Enter");
  };
  const upload = () =>
    page
      .locator("input[type=file]")
      .setInputFiles({ name: "a.pb", mimeType: "", buffer: cpuProfile(Date.now(), [[["main", "work"], 50]]) });
  try {
    await page.goto(`${server.url}/import`);
    await logIn("guess");
    await expect(page.getByText("The token is missing or wrong")).toBeVisible();
    await expectUsable(page);
    await logIn("reader");
    await expect(page.getByRole("main", { name: "Import" })).toBeVisible();
    await expectUsable(page);
    await expect(page.getByText("To import files, log in with the admin token.")).toBeVisible();
    await expect(page.getByRole("main").getByRole("button")).toHaveCount(0);
    await page.getByRole("link", { name: "Continuous profiling" }).click();
    await expect(page.getByLabel("Interval (s)")).toBeDisabled();

    // A login on another port of this host leaves this one alone.
    const other = await serve("--read-token", "another");
    await page.goto(other.url);
    await logIn("another");
    await expect(page.getByRole("button", { name: "Log out" }))
      .toBeVisible()
      .finally(other.stop);
    await page.goto(`${server.url}/import`);

    await page.getByRole("button", { name: "Log out" }).click();
    await logIn("keeper");
    await upload();
    await expect(page.getByRole("main", { name: "Explore" })).toContainText("work", { timeout: 60_000 });
    await page.reload();
    await expect(page.getByRole("main", { name: "Explore" })).toContainText("work");

    await context.clearCookies();
    await page.getByRole("link", { name: "Targets" }).click();
    await expect(page.getByRole("button", { name: "Log in" })).toBeVisible();
  } finally {
    await server.stop();
  }
});
