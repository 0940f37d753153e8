import { execSync } from "node:child_process";
import { defineConfig } from "@playwright/test";

const executablePath: string =
  process.env.CHROMIUM ??
  execSync("command -v chromium || command -v chromium-browser || command -v google-chrome", {
    encoding: "utf8",
  }).trim();

export default defineConfig({
  testDir: "tests",
  testMatch: process.env.FLAMELAKE_SCREENSHOTS
    ? "screenshots.ts"
    : process.env.FLAMELAKE_BENCH
      ? "*.bench.ts"
      : "*.spec.ts",
  outputDir: `${process.env.FLAMELAKE_TEST_TMP ?? "node_modules/.tmp"}/playwright`,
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
    launchOptions: { executablePath, args: ["--disable-quic"] },
  },
});
