// Manual profiling, continuous profiling and targets, on a real Go program; and the demo.

import { expect } from "@playwright/test";
import { byKeyboard, downloaded, enter, expectUsable, HOSTILE, serve, setting, start, test } from "./support";

test.describe("with a Go program, and a target that is down", () => {
  let [program, server, instance, down] = [];
  const planted = (...flags) => start(`${setting("FLAMELAKE_TEST_TMP")}/go/planted`, flags);

  test.beforeAll(async () => {
    const gone = await planted();
    await gone.stop();
    program = await planted();
    [instance, down] = [program, gone].map(({ url }) => new URL(url).host);
    server = await serve(
      "--target",
      `go=${instance}`,
      "--target",
      `<i>=${down}`,
      "--interval",
      "2s",
      "--duration",
      "1s",
    );
  });
  test.afterAll(() => Promise.all([server.stop(), program.stop()]));

  test("a capture survives a reload, gives every view, and can be cancelled and deleted", async ({ page }) => {
    await page.goto(`${server.url}/captures`);
    await page.getByRole("checkbox", { name: "<i> (1)" }).uncheck();
    await expectUsable(page);
    await page.getByText("10 s", { exact: true }).click();
    await page.getByLabel("Each goroutine's state and wait").check();
    await byKeyboard(page, page.getByRole("button", { name: "Profile 1 instance" }));
    await expect(page.getByRole("dialog")).toContainText("stops every goroutine");
    await byKeyboard(page, page.getByRole("button", { name: "Take the dump" }));
    const progress = page.getByRole("progressbar", { name: "Progress of the capture" });
    await expect(progress).toBeAttached();
    await page.reload();
    await expect.poll(async () => Number(await progress.getAttribute("aria-valuenow"))).toBeGreaterThan(5);
    await expect(page.getByRole("status")).toHaveText("finished");
    await expectUsable(page);

    const row = (kind) => page.getByRole("row", { name: `${instance} ${kind}` });
    await row("cpu").getByRole("link", { name: "Flame graph" }).click();
    await expect(page.getByTestId("summary")).toContainText(/in 10\.\d+ s · 1 profile of 1 instance$/);
    await expect(page.getByTitle("main.plantedHot")).toBeVisible();
    await page.getByLabel("Type", { exact: true }).selectOption("inuse_space");
    await expect(page.getByTestId("summary")).toContainText(/^Level.*1 profile of/);
    await page.goBack();
    await page.goBack();
    await row("heap").getByRole("link", { name: "Call graph" }).click();
    await expect(page.getByRole("img", { name: "Call graph" })).toContainText("main.plantedRetention");
    await page.goBack();
    await row("goroutine").getByRole("link", { name: "Text" }).click();
    await expect(page.getByRole("dialog")).toContainText("[select (no cases)]:");
    await page.keyboard.press("Escape");
    expect([...(await downloaded(page, row("mutex").getByRole("link", { name: "Download" }))).subarray(0, 2)]).toEqual([
      0x1f, 0x8b,
    ]);
    expect((await downloaded(page, page.getByRole("link", { name: "Download all" }))).includes("README.md")).toBe(true);

    await page.getByRole("link", { name: "All captures" }).click();
    await page.getByText("10 s", { exact: true }).first().click();
    await page
      .getByRole("button", { name: "Profile 2 instances" })
      .evaluate((button) => [button.click(), button.click()]);
    await expect(page.getByRole("row", { name: `${down} heap` })).toContainText("cannot connect");
    await page.getByRole("button", { name: "Cancel" }).click();
    await expect(row("cpu")).toContainText("cancelled");
    await page.getByRole("button", { name: "Delete" }).click();
    await page.getByRole("button", { name: "Delete it" }).click();
    await expect(page.getByRole("table", { name: "Captures" }).locator("tbody tr")).toHaveText([/finished1 go/]);
  });

  test("failures and a restart show among the targets and on the timeline", async ({ page }) => {
    await page.goto(`${server.url}/targets`);
    const row = (name) => page.getByRole("row").filter({ hasText: name });
    await expect(row(instance)).toContainText(/up\d s ago/);
    await expect(row(down)).toContainText(/failing.*cannot connect/);
    await expect(page.getByRole("group", { name: "Ingestion lag" })).toContainText(/\d+ sin the last batch/);
    await expectUsable(page);
    await program.stop();
    await expect(row(instance)).toContainText("failing");
    program = await planted("-listen", instance);
    await expect(row(instance)).toContainText("Restarted");

    await row(instance).getByRole("link").click();
    await expect(page.getByText("failed scrape", { exact: true })).toBeVisible();
    await expect(page.getByText("restart", { exact: true })).toBeVisible();
    const mark = await page.locator(".mark.restart").first().boundingBox();
    await page.mouse.move(mark.x + 1, mark.y + 30);
    await expect(page.getByRole("tooltip")).toContainText(`${instance} restarted`);
  });

  test("rounds open and download, and settings ask before they lose anything", async ({ page }) => {
    await page.goto(`${server.url}/rounds`);
    const over = page.getByRole("row").filter({ hasText: /finished with errors1 <i>, 1 go.*1 s/ });
    await expect(over.first()).toBeVisible();
    await expectUsable(page);
    expect((await downloaded(page, page.getByRole("link", { name: "Download this range" }))).includes("cpu_go_")).toBe(
      true,
    );
    await over.last().getByRole("link").click();
    await expect(page.getByRole("row", { name: `${down} cpu` })).toContainText("failed");
    await page
      .getByRole("row", { name: `${instance} cpu` })
      .getByRole("link", { name: "Text" })
      .click();
    await expect(page.getByRole("dialog")).toContainText("main.plantedHot");
    await page.goto(`${server.url}/rounds`);

    const stored = async () => (await fetch(`${server.url}/api/v1/settings`)).json();
    await expect(page.getByText(/Its growth is not known yet/)).toBeVisible();
    await enter(page.getByLabel("CPU duration (s)"), "1.5");
    await expect(page.getByText("Give whole seconds")).toBeVisible();
    await enter(page.getByLabel("Retention (days)"), "5");
    await enter(page.getByLabel("CPU duration (s)"), "9");
    await page.getByRole("button", { name: "Save" }).click();
    await expect(page.getByRole("alert")).toContainText("must not be longer than the interval");
    await enter(page.getByLabel("CPU duration (s)"), "2");
    await byKeyboard(page, page.getByRole("button", { name: "Save" }));
    await expect
      .poll(stored)
      .toMatchObject({ retention_seconds: 432_000, duration_seconds: 2, budget_bytes: 10 * 2 ** 30 });

    const enabled = page.getByRole("switch", { name: "Profile continuously" });
    await enabled.click({ force: true });
    await page.getByRole("button", { name: "Go back" }).click();
    expect((await stored()).enabled).toBe(true);
    await enabled.click({ force: true });
    await page.getByRole("button", { name: "Disable it" }).click();
    await expect(enabled).not.toBeChecked();
    expect((await stored()).enabled).toBe(false);

    await byKeyboard(page, page.getByRole("link", { name: "Targets" }));
    await byKeyboard(page, page.getByRole("switch", { name: "Only those in trouble" }), "Space");
    const listed = page.getByRole("table", { name: "Targets" }).locator("tr:has(a)");
    await expect(listed).toHaveText([new RegExp(`${down}down.*cannot connect`)]);
  });
});

test("the demo's regression and leak appear on the front page, and its link leads to them", async ({ page }) => {
  test.slow();
  const demo = await start(setting("FLAMELAKE_BIN"), ["demo", "--listen", "127.0.0.1:0"]);
  try {
    await page.goto(demo.url);
    const section = (name) => page.getByRole("region", { name });
    const unasked = (name) => section("Open findings").getByRole("link", { name });
    await expect(unasked(/demo 1\.5 costs .* more .*check_for_fraud/)).toBeVisible({ timeout: 180_000 });
    await expect(unasked(/demo leaks memory.*keep_for_audit/)).toBeVisible({ timeout: 180_000 });
    await page.goto(await demo.said(/http:\S+findings\S+(?=\n)/));
    await expect(section("What leaks?").locator("tbody tr")).toHaveText([/keep_for_audit.*since.*iB\/h/s]);
    await expect(section("When did it start?").locator("tbody tr").first()).toContainText("check_for_fraud");
    await page.getByLabel("Fail over").selectOption("2%");
    await expect(section("Would it pass a gate?")).toContainText("Fail: growth of more than 2.00%");
    await enter(page.getByLabel("Note", { exact: true }), HOSTILE);
    await page.getByRole("button", { name: "Pin this window" }).click();
    await expect(section("Pins").getByRole("link")).toHaveText(HOSTILE);
    await expectUsable(page);

    await section("What changed?").getByRole("link", { name: "check_for_fraud" }).click();
    await expect(page.getByRole("application", { name: "Diff flame graph" })).toBeVisible();
    await expect(page.getByTestId("verdict")).toContainText("(new)");
    await page.getByRole("button", { name: /^Remove focus/ }).click();
    await expect(page.getByTestId("verdict")).not.toContainText("(new)");
    await expect(page.getByRole("table", { name: "Functions" }).locator("tbody tr").first()).toContainText(
      "check_for_fraud",
    );
  } finally {
    await demo.stop("SIGTERM");
  }
});
