// How long a flame graph of 50,000 nodes takes to answer. It prints figures, and judges none.

import { at, cpuProfile, importAll, serve, test } from "./support";

const NODES = 50_000;

/** A seeded random tree: each stack leaves an earlier one at some depth, and goes on for five frames. */
function samples() {
  let seed = 1;
  const below = (count) => {
    seed = (seed * 48271) % 2147483647;
    return seed % count;
  };
  const stacks = [["main"]];
  while (stacks.length * 5 <= NODES) {
    const earlier = stacks[below(stacks.length)];
    const names = Array.from({ length: 5 }, () => `package${below(40)}.function${below(200)}`);
    stacks.push([...earlier.slice(0, earlier.length - below(Math.min(4, earlier.length))), ...names]);
  }
  return stacks.map((stack) => [stack, 10 * (1 + below(5))]);
}

/** From each input event to the start of the second frame after it, by when its result has been painted. */
function watch() {
  window.delays = [];
  for (const type of ["mousemove", "keydown"]) {
    const note = (event) =>
      requestAnimationFrame(() => requestAnimationFrame(() => window.delays.push(performance.now() - event.timeStamp)));
    addEventListener(type, note, true);
  }
}

test("a flame graph of 50,000 nodes", async ({ page }) => {
  const server = await serve();
  try {
    await importAll(server.url, [["service=big", cpuProfile(Date.now() - 60_000, samples())]]);
    await page.addInitScript(watch);
    const reply = page.waitForResponse(/api\/v1\/flamegraph/);
    await page.goto(`${server.url}/?nodes=0`);
    console.log(`${(await (await reply).json()).nodes.length} nodes`);
    const graph = page.getByRole("application", { name: "Flame graph" });
    await graph.hover(await at(graph, 0.5, 3));
    const box = await graph.boundingBox();

    const measure = async (name, act) => {
      await page.waitForTimeout(1000);
      await page.evaluate(() => window.delays.splice(0));
      for (let step = 0; step < 60; step++) {
        await act(step);
        await page.waitForTimeout(150);
      }
      const delays = (await page.evaluate(() => window.delays)).toSorted((a, b) => a - b);
      const quantile = (share) => delays[Math.floor(delays.length * share)].toFixed(0);
      console.log(`${name}: median ${quantile(0.5)} ms, 95th percentile ${quantile(0.95)} ms`);
    };
    await measure("hover", (step) => page.mouse.move(box.x + (box.width * step) / 60, box.y + 30 + step * 4));
    await graph.focus();
    await measure("move", (step) => page.keyboard.press(step % 4 < 2 ? "ArrowDown" : "ArrowUp"));
    for (let row = 0; row < 3; row++) await page.keyboard.press("ArrowDown");
    await measure("zoom", (step) => page.keyboard.press(step % 2 ? "Escape" : "Enter"));
    await page.getByLabel("Search functions").focus();
    await measure("search", (step) => page.keyboard.press(step % 2 ? "Backspace" : String(step % 10)));
  } finally {
    await server.stop();
  }
});
