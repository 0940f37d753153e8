// Explore, Compare, SQL and Import, on profiles whose every number is known.

import { gunzipSync } from "node:zlib";
import { expect } from "@playwright/test";
import {
  at,
  byKeyboard,
  cpuProfile,
  downloaded,
  drag,
  drop,
  enter,
  expectUsable,
  exported,
  HOSTILE,
  importAll,
  serve,
  test,
} from "./support";

const START = Date.parse("2026-01-01T03:00:00Z");
const MINUTE = 60_000;
const RANGE = `from=${START}&to=${START + 20 * MINUTE}`;
let server = null;

// Twenty minutes of two instances. From the tenth on, `b` runs version 2, which is slow.
test.beforeAll(async () => {
  server = await serve();
  const files = [];
  for (let minute = 0; minute < 20; minute++) {
    for (const instance of ["a", "b"]) {
      const slow = instance === "b" && minute >= 10;
      const samples = [
        [["main", "serve", "parse"], 600, "web"],
        [["main", "serve", HOSTILE], 300, "web"],
        [["main", "flush", "parse"], 100, "disk"],
        ...(slow ? [[["main", "serve", "regression"], 4000, "web"]] : []),
      ];
      files.push([
        `service=api&instance=${instance}&label=version=${slow ? 2 : 1}`,
        cpuProfile(START + minute * MINUTE + 5000, samples),
      ]);
    }
  }
  const wide = Array.from({ length: 25_000 }, (_, at) => [
    ["main", `group${at % 100}`, `call${at}`, "leaf"],
    at === 24_999 ? 1 : 2,
  ]);
  files.push(["service=wide", cpuProfile(START - 600 * MINUTE, wide)]);
  await importAll(server.url, files);
});
test.afterAll(() => server.stop());

const open = (page, rest) => page.goto(`${server.url}${rest}`);
const summary = (page) => page.getByTestId("summary");
const firstRow = (page) => page.getByRole("table", { name: "Functions" }).locator("tbody tr").first();

test("from the home page to the slow function, and back", async ({ page }) => {
  await open(page, "/");
  await expect(summary(page)).toContainText(
    "Rate 0.400 cores in all0.200 cores per instance · 80.00 s in 3.33 min · 40 profiles of 2 instances",
  );
  await expectUsable(page);

  await drag(page, page.getByRole("img", { name: "Timeline" }), 0.6, 0.9);
  await expect(firstRow(page)).toContainText(/^regression.*66\.7%/);
  await firstRow(page).getByRole("link").click();
  await expect(page.getByRole("heading", { name: "regression" })).toBeVisible();
  await expect(page.getByRole("table", { name: "Lines" })).toContainText("src/main.go:42");
  await expectUsable(page);

  const [url, cost] = [page.url(), await page.getByTestId("function-cost").textContent()];
  await page.goBack();
  await expect(page.getByRole("application", { name: "Flame graph" })).toBeVisible();
  await page.goBack();
  await expect(summary(page)).toContainText("40 profiles");
  await page.goto(url);
  await expect(page.getByTestId("function-cost")).toHaveText(cost);
});

test("the flame graph answers to the mouse and to keys", async ({ page }) => {
  await open(page, `/?service=api&type=cpu&${RANGE}&filter=instance%3D%22a%22`);
  const graph = page.getByRole("application", { name: "Flame graph" });
  await graph.hover(await at(graph, 0.7, 3));
  await expect(page.getByRole("tooltip")).toHaveText(`${HOSTILE}total6.00 s30.0%0.030 coresself6.00 s30.0%0.030 cores`);
  await graph.click(await at(graph, 0.95, 2));
  await expect(page.getByTestId("zoomed")).toHaveText("flush");
  await page.keyboard.press("Escape");
  await expect(page.getByTestId("zoomed")).toBeHidden();

  for (const key of ["ArrowDown", "ArrowDown", "ArrowDown", "ArrowRight", "ArrowRight"]) await page.keyboard.press(key);
  await expect(page.getByRole("status").filter({ hasText: "parse: total 2.00 s 10.0%" })).toBeAttached();
  await page.keyboard.press("f");
  await expect(summary(page)).toContainText("14.00 s");
  await page.getByRole("button", { name: "Remove focus parse" }).click();
  await expect(summary(page)).toContainText("20.00 s");

  await graph.click({ ...(await at(graph, 0.1, 3)), button: "right" });
  await page.getByRole("menuitem", { name: "Hide frame" }).click();
  await expect(firstRow(page)).toContainText("serve12.00 s");
  await page.goBack();
  await enter(page.getByLabel("Search functions"), "PARSE|flush");
  await expect(page.getByText("70.0% matched (14.00 s)")).toBeVisible();
  await page.getByRole("switch", { name: "Invert" }).click({ force: true });
  await expect(async () => {
    await graph.hover(await at(graph, 0.1, 1));
    await expect(page.getByRole("tooltip")).toHaveText("parsetotal14.00 s70.0%0.070 cores", { timeout: 500 });
  }).toPass();
});

test("what the node budget cut is a click away, and 50,000 nodes are drawn", async ({ page }) => {
  await open(page, "/?service=wide&nodes=20");
  const graph = page.getByRole("application", { name: "Flame graph" });
  await graph.click(await at(graph, 0.9, 2));
  await expect(page.getByTestId("zoomed")).toHaveText("(other)");
  const tip = async (share, level, expected) =>
    expect(async () => {
      await graph.hover(await at(graph, share, level));
      await expect(page.getByRole("tooltip")).toContainText(expected, { timeout: 500 });
    }).toPass();
  await tip(0.003, 3, /^group\d+total500.00 ms/);
  await enter(page.getByLabel("Search functions"), "call24999");
  await expect(page.getByText("matched (1.00 ms)")).toBeVisible();

  await open(page, "/?service=wide&nodes=0");
  await graph.click(await at(graph, 0.005, 2));
  await tip(0.5, 4, "leaftotal2.00 ms");
});

test("filters complete, and the time zone moves the clock and not the data", async ({ page }) => {
  await open(page, `/?service=api&type=cpu&${RANGE}`);
  await page.getByRole("button", { name: "Add filter" }).click();
  await enter(page.getByRole("combobox", { name: "Label" }), "thr");
  await page.getByRole("listbox").getByRole("option", { name: "thread" }).click();
  await page.getByRole("combobox", { name: "Value" }).click();
  await page.getByRole("option", { name: "disk" }).click();
  await page.getByRole("button", { name: "Add", exact: true }).click();
  await expect(summary(page)).toContainText("4.00 s");

  await page.getByLabel("Time zone").selectOption("Asia/Tokyo");
  await page.getByRole("button", { name: "Time range: 2026-01-01 12:00:00 to 12:20:00" }).click();
  await enter(page.getByLabel("To", { exact: true }), "2026-01-01 12:05");
  await page.getByRole("button", { name: "Apply" }).click();
  await expect(summary(page)).toContainText("10 profiles");
  await page.getByLabel("Lines by").selectOption("version");
  await page.getByTitle("Show only 1").click();
  await expect(page.getByRole("button", { name: 'Remove version="1"' })).toBeVisible();

  await page.getByRole("button", { name: /^Time range/ }).click();
  await page.getByRole("button", { name: "Last 5m" }).click();
  await page.getByRole("button", { name: /^Go to the nearest data/ }).click();
  await expect(summary(page)).toContainText("5 profiles of 1 instance");
  await page.getByRole("button", { name: "Dark theme" }).click();
  await page.reload();
  await expect(page.locator("html")).toHaveAttribute("data-mantine-color-scheme", "dark");
});

test("a late reply never replaces a newer one, and a failure says what to do", async ({ page }) => {
  await open(page, `/?service=api&type=cpu&${RANGE}`);
  await expect(summary(page)).toContainText("40 profiles");
  const held = [];
  await page.route(/api\/v1\/flamegraph.*instance%3D%22b/, (route) => held.push(route));
  await page.getByTitle("Show only b").click();
  await expect.poll(() => held.length).toBe(1);
  await expect(page.locator("[aria-busy=true]").filter({ has: summary(page) })).toBeVisible();
  await page.goBack();
  await page.getByTitle("Show only a").click();
  await expect(summary(page)).toContainText("20.00 s");
  await held[0].continue().catch(() => {});
  await page.waitForTimeout(1000);
  await expect(summary(page)).toContainText("20.00 s");

  await page.route(/api\/v1\/(flamegraph|series)/, (route) => route.abort());
  await page.getByRole("button", { name: "Earlier" }).click();
  await expect(page.getByText("The server cannot be reached")).toBeVisible();
  await page.unrouteAll();
  await page.getByRole("button", { name: "Try again" }).click();
  await expect(page.getByRole("alert")).toHaveCount(0);
  await expect(summary(page)).toContainText("10 profiles");
  await open(page, `/?service=api&type=cpu&${RANGE}&filter=zone%3Da`);
  await expect(page.getByRole("alert")).toContainText("zone");
});

test("a name that looks like markup is text in the call graph, the table and every export", async ({ page }) => {
  await open(page, `/?service=api&type=cpu&${RANGE}&view=graph`);
  const box = page.getByRole("img", { name: "Call graph" }).locator(".node", { hasText: HOSTILE });
  await expect(box.locator("text").first()).toContainText("><script>window.hacked=1");
  await expect(page.getByTitle(HOSTILE)).toContainText("<img src=x");
  await box.click();
  await expect(page.getByRole("heading", { name: HOSTILE })).toBeVisible();
  await expect(page.getByTestId("function-cost")).toContainText("Total 12.00 s (15.0%)");

  expect(String(await exported(page, "Folded text"))).toBe(`main;serve;${HOSTILE} 12000000000\n`);
  expect(gunzipSync(await exported(page, "pprof")).includes(HOSTILE)).toBe(true);
  for (const name of ["Callers as SVG", "Callees as SVG"]) {
    const parsed = await page.evaluate(
      (svg) => {
        const { documentElement: root } = new DOMParser().parseFromString(svg, "image/svg+xml");
        return { text: root.textContent, active: root.querySelectorAll("script, img, parsererror").length };
      },
      String(await exported(page, name)),
    );
    expect(parsed).toEqual({ text: expect.stringContaining(HOSTILE), active: 0 });
  }
});

test("windows, instances and versions are compared", async ({ page }) => {
  await open(page, `/?service=api&type=cpu&${RANGE}&start=${START + 10 * MINUTE}&end=${START + 20 * MINUTE}`);
  await page.getByRole("link", { name: "Compare with before" }).click();
  const verdict = page.getByTestId("verdict");
  await expect(verdict).toHaveText("+0.400 cores (+200%)0.200 cores → 0.600 cores in all");
  await page.getByRole("switch", { name: "Per instance" }).click({ force: true });
  await expect(verdict).toHaveText("+0.200 cores (+200%)0.100 cores → 0.300 cores per instance");
  await expect(firstRow(page)).toContainText(/^regressionexplains\+0\.200\s+new/);
  const graph = page.getByRole("application", { name: "Diff flame graph" });
  await graph.hover(await at(graph, 0.5, 2));
  await expect(page.getByRole("tooltip")).toContainText("servetotal0.090 cores → 0.290 cores+0.200 cores+222%");
  await expectUsable(page);

  await drag(page, page.getByRole("img", { name: "Comparison timeline" }), 0.1, 0.3);
  await expect(verdict).toContainText("0 (0.0%)");
  for (const [choice, expected] of [
    ["2 with 1", "+0.400 cores"],
    ["a", "-0.200 cores"],
  ]) {
    await page.getByRole("button", { name: "Compare what?" }).click();
    await page.getByRole("menuitem", { name: choice, exact: true }).click();
    await expect(verdict).toContainText(expected);
  }
});

test("SQL opens from Explore, completes, and shows its examples in each form", async ({ page }) => {
  await open(page, `/?service=api&type=cpu&${RANGE}&ignore=regression`);
  await page.getByRole("link", { name: "Open as SQL" }).click();
  const result = page.getByRole("table", { name: "Result", exact: true });
  await expect(result.locator("tbody tr").first()).toContainText("parse28000000000");
  await expect(result).toContainText(HOSTILE);
  expect(String(await downloaded(page, page.getByRole("button", { name: "Download CSV" })))).toContain(
    "\nparse,28000000000,",
  );
  await expectUsable(page);

  const editor = page.getByRole("textbox", { name: "SQL" });
  await enter(editor, "");
  await editor.pressSequentially("SELECT 9007199254740993 AS exact, max(prof");
  await expect(page.getByRole("option", { name: "profile_id" })).toBeVisible();
  await expect(page.getByRole("option", { name: "profiles" })).toBeVisible();
  await enter(editor, "SELECT 9007199254740993 AS exact");
  await page.keyboard.press("Control+Enter");
  await expect(result.locator("tbody")).toHaveText("9007199254740993");
  await enter(editor, "SELECT nothing FROM samples");
  await page.getByRole("button", { name: "Run" }).click();
  await expect(page.getByRole("alert")).toContainText("No field named nothing");
  await page.goBack();
  await expect(editor).toHaveText("SELECT 9007199254740993 AS exact");

  for (const [example, shown] of [
    ["What is stored", result.getByText("wide")],
    ["The functions that burn most CPU", page.getByRole("table", { name: "Result chart" }).getByText(HOSTILE)],
    ["Cores per instance over time", page.getByRole("img", { name: "Result chart" })],
    ["CPU by thread", page.getByRole("table", { name: "Result chart" }).getByText("api disk")],
    ["A flame graph", page.getByRole("application", { name: "Result flame graph" })],
    ["Failed scrapes", page.getByRole("heading", { name: "No rows" })],
  ]) {
    await page.getByRole("button", { name: "Examples" }).click();
    await page.getByRole("menuitem", { name: example }).click();
    await expect(shown).toBeVisible();
  }
});

test("a file dropped on an empty store's page lands on its flame graph, and a bad one is named", async ({ page }) => {
  const empty = await serve();
  try {
    await page.goto(empty.url);
    await expect(page.getByRole("heading", { name: "Waiting for the first profile" })).toBeVisible();
    const file = cpuProfile(Date.parse("2020-06-01T00:00:00Z"), [[["main", "dropped"], 70]]);
    await drop(page, [["cpu.pb", file]]);
    await expect(firstRow(page)).toContainText("dropped70.00 ms");

    await page.getByRole("link", { name: "Import" }).click();
    await expectUsable(page);
    await enter(page.getByLabel("Service"), "named");
    const picture = { name: "<b>.svg", mimeType: "image/svg+xml", buffer: Buffer.from("<svg></svg>") };
    await page.getByLabel("Files to import").setInputFiles([picture, { name: "cpu.pb", mimeType: "", buffer: file }]);
    await expect(page.getByRole("row", { name: "<b>.svg" })).toContainText(
      "It is not a pprof profile but an SVG image",
    );
    await page.getByRole("table", { name: "Imported files" }).getByRole("link", { name: "cpu.pb" }).click();
    await expect(page.getByLabel("Service")).toHaveValue("named");
    await expect(firstRow(page)).toContainText("dropped70.00 ms");

    await page.getByRole("link", { name: "Import" }).click();
    const buffer = await (await fetch(`${empty.url}/api/v1/flamegraph?format=folded`)).text().then(Buffer.from);
    await page.getByLabel("Files to import").setInputFiles([{ name: "stacks.txt", mimeType: "", buffer }]);
    await expect(page).toHaveURL(/type=samples/);
    await expect(firstRow(page)).toContainText("dropped");
  } finally {
    await empty.stop();
  }
});

test("SQL keeps its columns as they came, its drafts, and the chart's columns as chosen", async ({ page }) => {
  const run = (sql, rest = "") => open(page, `/sql?q=${encodeURIComponent(sql)}${rest}`);
  const result = page.getByRole("table", { name: "Result", exact: true });
  await run(
    `SELECT a.self, b.self, 'inf'::double AS x, '=1' AS "2026" FROM (SELECT 1 AS self) a, (SELECT 2 AS self) b`,
  );
  await expect(result.getByRole("columnheader")).toHaveText(["self", "self", "x", "2026"]);
  await expect(result.getByRole("cell")).toHaveText(["1", "2", "inf", "=1"]);
  const download = page.getByRole("button", { name: "Download CSV" });
  expect(String(await downloaded(page, download))).toBe("self,self,x,2026\n1,2,inf,'=1\n");

  const editor = page.getByRole("textbox", { name: "SQL" });
  await enter(editor, "SELECT 'a draft'");
  await expect(download).toBeDisabled();
  await page.getByRole("link", { name: "Targets" }).click();
  await page.goBack();
  await expect(editor).toHaveText("SELECT 'a draft'");

  await run("SELECT function, line, self, total FROM top('cpu', '{service=\"api\"}', by => 'line')", "&view=chart");
  const bar = page.getByRole("table", { name: "Result chart" }).getByRole("row", { name: /^serve/ });
  await page.getByLabel("Value").selectOption("total");
  await page.getByLabel("Unit").selectOption("nanoseconds");
  await expect(bar).toContainText("76.00 s");
  await expectUsable(page);

  await run(
    `SELECT * FROM diff_flamegraph('cpu', '{instance="b"}', base_select => '{instance="a"}')`,
    "&view=flame&unit=nanoseconds",
  );
  const graph = page.getByRole("application", { name: "Result flame graph" });
  await graph.hover(await at(graph, 0.5, 1));
  await expect(page.getByRole("tooltip")).toContainText("maintotal20.00 s → 60.00 s");
});

test("a link's times are read as other tools write them, or refused", async ({ page }) => {
  for (const range of [
    `from=${START / 1000}&to=2026-01-01T11:05:00+08:00`,
    "from=2026-01-01 03:00&to=2026-01-01T03:05:00.000Z",
  ]) {
    await open(page, `/?service=api&type=cpu&${range}`);
    await expect(summary(page)).toContainText("10 profiles");
  }
  await open(page, "/?service=api&type=cpu&from=now-520w");
  await expect(summary(page)).toContainText("40 profiles");
  for (const [link, problem] of [
    ["/?from=yesterday", "from, “yesterday”, is no time"],
    ["/compare?from=2026-02-31", "is no time"],
    ["/rounds?from=1h&to=2h", "from is not before its to"],
    ["/?tz=Mars", "is no time zone"],
  ]) {
    await open(page, link);
    await expect(page.getByRole("alert")).toContainText(problem);
  }
  await page.getByRole("button", { name: "Show the newest data instead" }).click();
  await expect(summary(page)).toBeVisible();
});

test("Compare lists what grew or shrank, and a function that is gone opens where it was", async ({ page }) => {
  await open(page, `/compare?service=api&type=cpu&${RANGE}`);
  await expect(firstRow(page)).toContainText("regressionexplains");
  await page.getByText("Shrank", { exact: true }).click();
  await expect(page.getByText("No function matches.")).toBeVisible();
  await page.getByRole("button", { name: "Swap sides" }).click();
  await expect(firstRow(page)).toContainText("gone");
  await firstRow(page).getByRole("link").click();
  await expect(page.getByTestId("function-cost")).toContainText("Total 40.00 s");
});

test("Findings splits its window where the change began", async ({ page }) => {
  await open(
    page,
    `/findings?service=api&type=cpu&from=${START}&to=${START + 14 * MINUTE}&filter=instance%3Db&base_filter=instance%3Db`,
  );
  const changed = page.getByRole("region", { name: "What changed?" });
  await expect(changed).toContainText(/03:(09|10):\d\d to 03:14:00, since the change began/);
  await expect(changed.locator("tbody tr").first()).toContainText("regression");
});

test("from the heat map to an export and a comparison, by keyboard alone", async ({ page }) => {
  await open(page, `/?service=api&type=cpu&${RANGE}`);
  const hottest = page.getByRole("region", { name: "Heat map" }).getByRole("button").first();
  await expect(hottest).toHaveText("b");
  await byKeyboard(page, hottest);
  await expect(summary(page)).toContainText("20 profiles of 1 instance");
  await byKeyboard(page, page.getByRole("button", { name: /^Window/ }));
  await byKeyboard(page, page.getByLabel("From"), "Control+a");
  await page.keyboard.type("2026-01-01 03:10");
  await page.keyboard.press("Enter");
  await expect(summary(page)).toContainText("10 profiles");
  await byKeyboard(page, page.getByRole("button", { name: "Export" }));
  await expect(async () => {
    await page.keyboard.press("ArrowDown");
    await expect(page.getByRole("menuitem").and(page.locator(":focus"))).toBeVisible({ timeout: 500 });
  }).toPass();
  expect((await downloaded(page, { click: () => page.keyboard.press("Enter") })).length).toBeGreaterThan(0);
  await byKeyboard(page, page.getByRole("link", { name: "Compare with before" }));
  await expect(page.getByTestId("verdict")).toContainText("+0.400 cores");
  await byKeyboard(page, page.getByRole("link", { name: "Which changes are real?" }));
  await byKeyboard(page, page.getByRole("region", { name: "What changed?" }).getByRole("link", { name: "regression" }));
  await expect(page.locator(".outline.sought")).toBeInViewport();
  await byKeyboard(page, page.getByRole("link", { name: "SQL" }));
  await byKeyboard(page, page.getByRole("textbox", { name: "SQL" }), "Control+a");
  await page.keyboard.type("SELECT 12345");
  await byKeyboard(page, page.getByRole("button", { name: "Run" }));
  await expect(page.getByRole("cell", { name: "12345" })).toBeVisible();
});
