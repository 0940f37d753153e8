import { execSync } from "node:child_process";
import { defineConfig, type PlaywrightTestConfig } from "@playwright/test";

function found(...names: string[]): string {
  return execSync(names.map((name) => `command -v ${name}`).join(" || "), { encoding: "utf8" }).trim();
}

const scratch = process.env.FLAMELAKE_TEST_TMP ?? "node_modules/.tmp";

/**
 * Each is the system's own. Playwright drives a stock Firefox through WebDriver BiDi. It is held at 1.64,
 * since later versions need a command that Firefox 153 ESR lacks.
 */
const browser: PlaywrightTestConfig["use"] = process.env.FLAMELAKE_FIREFOX
  ? {
      browserName: "firefox",
      channel: "moz-firefox",
      launchOptions: {
        executablePath: found("firefox-esr", "firefox"),
        downloadsPath: `${scratch}/downloads`,
        // The panel would take the focus from the page.
        firefoxUserPrefs: { "browser.download.alwaysOpenPanel": false, "browser.download.panel.shown": true },
      },
    }
  : {
      launchOptions: {
        executablePath: process.env.CHROMIUM ?? found("chromium", "chromium-browser", "google-chrome"),
        args: ["--disable-quic"],
      },
    };

export default defineConfig({
  testDir: "tests",
  testMatch: process.env.FLAMELAKE_SCREENSHOTS
    ? "screenshots.ts"
    : process.env.FLAMELAKE_BENCH
      ? "*.bench.ts"
      : "*.spec.ts",
  outputDir: `${scratch}/playwright`,
  workers: 1,
  forbidOnly: true,
  // Generous, since they are only ever reached when something is wrong.
  timeout: 180_000,
  expect: { timeout: 30_000 },
  reporter: "list",
  use: {
    actionTimeout: 30_000,
    viewport: { width: 1280, height: 800 },
    timezoneId: "UTC",
    screenshot: "only-on-failure",
    ...browser,
  },
});
