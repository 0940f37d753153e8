// What needs no browser.

import { expect, test } from "@playwright/test";
import { buildTree, findMatches, layOut } from "../ui/flame/layout";
import { packageOf, shorterNames, shortName } from "../ui/lib/names";
import { exactly, patternText, searchPattern } from "../ui/lib/selector";
import { fromWallClock, openingRange, parseTime, wallClock } from "../ui/lib/time";
import { amount } from "../ui/lib/units";
import { flameOf } from "../ui/sql/shapes";
import { align, heatRows, lonePoints, withWholeSteps } from "../ui/timeline/align";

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
    ["<alloc::vec::Vec<T> as core::ops::drop::Drop>::drop", "Vec::drop", "alloc"],
    ["libc.so.6+0x12", "libc.so.6+0x12", "libc"],
    ["a<b", "a<b", "a<b"],
  ]) {
    expect([shortName(name), packageOf(name)]).toEqual([short, group]);
  }
});

test("a name that does not fit loses whole parts of its path", () => {
  expect(shorterNames("a.com/b/session.(*session).Run.func1")).toEqual([
    "session.(*session).Run.func1",
    "(*session).Run.func1",
    "Run.func1",
  ]);
  expect(shorterNames("<I as core::iter::Iterator>::next")).toEqual(["Iterator::next", "next"]);
  expect(shorterNames("std::rt::start::{{closure}}")).toEqual(["rt::start::{{closure}}", "start::{{closure}}"]);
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
  expect(["3 a.m.", "2026-13-01", "2026-02-31"].map((text) => fromWallClock(text, "UTC"))).toEqual([null, null, null]);
  const noon = Date.parse("2026-06-01T12:00:00Z");
  for (const text of [
    "now-1h",
    "60m",
    "0.5h30m",
    "1780311600",
    "1780311600000",
    "1780311600000000000",
    "2026-06-01T19:00:00 08:00",
    "2026-06-01 13:00",
  ]) {
    expect(parseTime(text, noon, "Europe/Berlin"), text).toBe(noon - 3_600_000);
  }
  expect(["60", "20260601", "1y", "June 1"].map((text) => parseTime(text, noon, "UTC"))).toEqual([
    null,
    null,
    null,
    null,
  ]);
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
  const dots = (pixelsPerMs) => values.map((own) => lonePoints(own, (at) => times[at] * pixelsPerMs));
  expect(dots(1)).toEqual([[6], []]);
  expect(dots(0.01)).toEqual([[0, 6], [1]]);
});

test("a window drawn around a point holds that point's whole step", () => {
  const lines = [{ name: "", points: [30, 50].map((time) => [time, 1]) }];
  expect(withWholeSteps({ from: 28, to: 32 }, lines, 10, 55)).toEqual({ from: 28, to: 40 });
  expect(withWholeSteps({ from: 28, to: 52 }, lines, 10, 55)).toEqual({ from: 28, to: 55 });
  expect(withWholeSteps({ from: 41, to: 44 }, lines, 10, 55)).toEqual({ from: 41, to: 44 });
});

const grid = (kinds, rows) => ({ columns: Object.entries(kinds).map(([name, kind]) => ({ name, kind })), rows });

function drawn(stacks, zoomName, staysApart = () => false) {
  const rows = Object.entries(stacks).map(([stack, value]) => [JSON.stringify(stack.split(" ")), value]);
  const tree = buildTree(flameOf(grid({ stack: "list", value: "number" }, rows)).nodes);
  const nameOf = (node) => tree.nodes[node].name;
  const zoom = tree.nodes.findIndex(({ name }) => name === zoomName);
  const text = ({ node, last, x, width }) => `${nameOf(node)}${last === node ? "" : `…${nameOf(last)}`}@${x}+${width}`;
  return layOut(tree, zoom, 120, (node) => staysApart(nameOf(node))).map((row) => row.map(text).join(" "));
}

test("children fill their parent from the widest on, and a zoom takes the whole width", () => {
  const stacks = { "a b": 1, "a c": 2, d: 1 };
  expect(drawn(stacks, "total")).toEqual(["total@0+120", "a@0+90 d@90+30", "c@0+60 b@60+30"]);
  expect(drawn(stacks, "a")).toEqual(["total@0+120", "a@0+120", "c@0+80 b@80+40"]);
});

test("a chain collapses around the user's function, and never over a match", () => {
  const stacks = { "std::a core::b std::c shop::run json::a json::b json::c": 1 };
  expect(drawn(stacks, "total").slice(1)).toEqual(["std::a…std::c@0+120", "shop::run@0+120", "json::a…json::c@0+120"]);
  expect(drawn(stacks, "json::b")).toHaveLength(6);
  expect(drawn(stacks, "total", (name) => name === "core::b")).toHaveLength(6);
});

test("rows that were sorted or cut make no flame graph", () => {
  const rows = [
    [0, "total", 0, 3],
    [1, "a", 1, 3],
    [2, "b", 2, 2],
  ];
  const flame = (some) => flameOf(grid({ level: "number", label: "text", self: "number", value: "number" }, some));
  expect(flame(rows).nodes.map(({ total }) => total)).toEqual([3, 3, 2]);
  expect([...findMatches(buildTree(flame(rows).nodes), /b/)]).toEqual([1, 1, 2]);
  expect([flame(rows.toReversed()), flame(rows.slice(0, 2))]).toEqual([null, null]);
});

test("a heat map has its hottest row first, and no colour where there is no data", () => {
  const lines = [
    {
      name: "calm",
      points: [
        [0, 2],
        [10, 2],
        [20, 2],
      ],
    },
    { name: "spike", points: [[10, 3]] },
  ];
  expect(heatRows(lines, { from: 0, to: 30 }, 10)).toEqual([
    { name: "spike", cells: [null, 3, null], peak: 3 },
    { name: "calm", cells: [2, 2, 2], peak: 2 },
  ]);
});
