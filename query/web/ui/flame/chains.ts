// Finds the runs of frames that are drawn as one row. No DOM.
//
// In a chain, each frame calls just one other and does next to nothing itself. A chain is cut where it
// passes into another project's code, so that a user's function between two libraries stays in view.

import type { FlameNode } from "../api/types";
import { packageOf } from "../lib/names";

const NEARLY_ALL = 0.98;
const SHORTEST_RUN = 3;
/** A chain through more projects than this keeps only its last few apart. */
const MOST_RUNS = 6;
/** The frames of a language's own runtime call each other in any order. */
const RUNTIME =
  /^(std|core|alloc|tokio|futures\w*|runtime|java|jdk|sun|_\w*|clone3?|start_thread|thread_start|do_call|call_once|catch_unwind|\{.*)$/;

function projectOf(name: string): string {
  const own = packageOf(name);
  if (RUNTIME.test(own)) return "";
  // A Go module, or a Java organisation.
  return /^[\w-]+\.\w+\/[^/]+\/[^/]+|^(?:com|org|io|net)[./]\w+(?=[./].*[A-Z])/.exec(name)?.[0] ?? own;
}

/** Per node, the last node of the run that starts there. That is the node itself if none does. */
export function runEnds(nodes: FlameNode[], children: number[][]): Int32Array {
  const ends = Int32Array.from(nodes.keys());
  const projects = new Map<string, string>();
  const projectAt = (node: number): string => {
    const name = nodes[node]?.name ?? "";
    return projects.get(name) ?? projects.set(name, projectOf(name)).get(name) ?? "";
  };
  const onlyCallee = (node: number): number | undefined => {
    const own = children[node] ?? [];
    const callee = own.length === 1 ? nodes[own[0] ?? 0] : undefined;
    return callee && !callee.other && callee.width >= NEARLY_ALL * (nodes[node]?.width ?? 0) ? own[0] : undefined;
  };
  const seen = new Uint8Array(nodes.length);
  for (let start = 1; start < nodes.length; start++) {
    if (seen[start] || onlyCallee(start) === undefined) continue;
    const runs: number[][] = [];
    for (let node: number | undefined = start; node !== undefined; node = onlyCallee(node)) {
      seen[node] = 1;
      const last = runs.at(-1);
      if (last && projectAt(last[0] ?? 0) === projectAt(node)) last.push(node);
      else runs.push([node]);
    }
    if (runs.length > MOST_RUNS) runs.unshift(runs.splice(0, runs.length - MOST_RUNS + 1).flat());
    for (const run of runs) if (run.length >= SHORTEST_RUN) ends[run[0] ?? 0] = run.at(-1) ?? 0;
  }
  return ends;
}
