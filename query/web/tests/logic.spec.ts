// What needs no browser.

import { expect, test } from "@playwright/test";
import { buildTree, findMatches, layOut } from "../ui/flame/layout";
import { packageOf, shortName } from "../ui/lib/names";
import { exactly, patternText, searchPattern } from "../ui/lib/selector";
import { fromWallClock, openingRange, wallClock } from "../ui/lib/time";
import { amount } from "../ui/lib/units";
import { flameOf, parseRows } from "../ui/sql/shapes";
import { align, lonePoints, withWholeSteps } from "../ui/timeline/align";

test("names are shortened and grouped", () => {
  for (const [name, short, group] of [
    [
      "github.com/pingcap/tidb/session.(*session).Execute",
      "session.(*session).Execute",
      "github.com/pingcap/tidb/session",
    ],
    ["slices.SortFunc[go.shape.[]int,go.shape.int]", "slices.SortFunc", "slices"],
    ["tikv::storage::txn::Scheduler<E>::run", "Scheduler::run", "tikv"],
    ["std::thread::local::spawn::{{closure}}", "local::spawn::{{closure}}", "std"],
    ["<alloc::vec::Vec<T> as core::ops::drop::Drop>::drop", "<vec::Vec as drop::Drop>::drop", "alloc"],
    ["libc.so.6+0x12", "libc.so.6+0x12", "libc"],
    ["a<b", "a<b", "a<b"],
  ]) {
    expect([shortName(name), packageOf(name)]).toEqual([short, group]);
  }
});

test("numbers read as on the command line", () => {
  const cases = [
    [18.4e9, "nanoseconds"],
    [33_718_385, "bytes"],
    [7840, "count"],
    [0.25, "cores"],
    [2048, "bytes/s"],
    [-1.5e6, "nanoseconds"],
  ];
  expect(cases.map(([value, unit]) => amount(value, unit))).toEqual([
    "18.40 s",
    "32.16 MiB",
    "7,840",
    "0.250 cores",
    "2.00 KiB/s",
    "-1.50 ms",
  ]);
});

test("a time is read in its zone, on either side of a change of the clocks", () => {
  for (const text of ["2026-03-29 01:30:00", "2026-03-29 03:30:00", "2026-12-25 00:00:00"]) {
    expect(wallClock(fromWallClock(text, "Europe/Berlin"), "Europe/Berlin")).toBe(text);
  }
  expect(fromWallClock("2026-12-25 3:00", "Asia/Shanghai")).toBe(Date.parse("2026-12-24T19:00:00Z"));
  expect(["3 a.m.", "2026-13-01"].map((text) => fromWallClock(text, "UTC"))).toEqual([null, null]);
  expect(openingRange({ from: 9e6, to: 9.5e6 }, 9.5e6)).toEqual({ from: "15m", to: "" });
  expect(openingRange({ from: 9e6, to: 9e6 }, 9e9)).toEqual({ from: "8940000", to: "9060000" });
});

test("a search takes a name as it is pasted, or a regular expression", () => {
  const finds = (text, name) => searchPattern(text).here.test(name);
  expect([finds("(*Server).run", "a.(*server).Run"), finds("^run.*c$", "runtime.gc"), finds("a(?=b)", "ab")]).toEqual([
    true,
    true,
    false,
  ]);
  expect(patternText(exactly("a.(*b).c"))).toBe("a.(*b).c");
});

test("missing data breaks a line, and other lines' times do not", () => {
  const line = (times) => ({ name: "", points: times.map((time) => [time, 1]) });
  const { times, values } = align([line([0, 10, 20, 60]), line([5, 15])]);
  expect(times).toEqual([0, 5, 10, 15, 20, 30, 60]);
  expect(values[0]).toEqual([1, undefined, 1, undefined, 1, null, 1]);
  expect(values.map(lonePoints)).toEqual([[6], []]);
});

test("a window drawn around a point holds that point's whole step", () => {
  const lines = [{ name: "", points: [30, 50].map((time) => [time, 1]) }];
  expect(withWholeSteps({ from: 28, to: 32 }, lines, 10, 55)).toEqual({ from: 28, to: 40 });
  expect(withWholeSteps({ from: 28, to: 52 }, lines, 10, 55)).toEqual({ from: 28, to: 55 });
  expect(withWholeSteps({ from: 41, to: 44 }, lines, 10, 55)).toEqual({ from: 41, to: 44 });
});

test("children fill their parent from the widest on, and a zoom takes the whole width", () => {
  const tree = buildTree(
    flameOf([
      { stack: ["a", "b"], value: 1 },
      { stack: ["a", "c"], value: 2 },
      { stack: ["d"], value: 1 },
    ]),
  );
  const drawn = (zoom) =>
    layOut(tree, zoom, 120).map((row) =>
      row.map(({ node, x, width }) => `${tree.nodes[node].name}@${x}+${width}`).join(" "),
    );
  const a = tree.nodes.findIndex(({ name }) => name === "a");
  expect(drawn(0)).toEqual(["total@0+120", "a@0+90 d@90+30", "c@0+60 b@60+30"]);
  expect(drawn(a)).toEqual(["total@0+120", "a@0+120", "c@0+80 b@80+40"]);
  expect(findMatches(tree, /b/)[a]).toBe(1);
});

test("rows that were sorted or cut make no flame graph, and a large integer stays whole", () => {
  const rows = [
    [0, "total", 0, 3],
    [1, "a", 1, 3],
    [2, "b", 2, 2],
  ].map(([level, label, self, value]) => ({ level, label, self, value }));
  expect(flameOf(rows).map(({ total }) => total)).toEqual([3, 3, 2]);
  expect([flameOf(rows.toReversed()), flameOf(rows.slice(0, 2))]).toEqual([null, null]);
  expect(parseRows('[{"a": 12}]')).toEqual([{ a: 12 }]);
});
