// The files that hold what Explore has on screen.

import { apiUrl } from "../api/client";
import { exactly } from "../lib/selector";
import type { Params } from "../lib/url";
import type { ExportFile, Zooms } from "./tools";

function file(label: string, params: Params, format: string, ending: string): ExportFile {
  return [label, apiUrl("flamegraph", { ...params, format }), `${params.type}${ending}`];
}

function stacks(params: Params, foldedParams = params): ExportFile[] {
  return [
    file("pprof", params, "pprof", ".pb.gz"),
    file("speedscope", params, "speedscope", ".speedscope.json"),
    file("Folded text", foldedParams, "folded", ".folded"),
  ];
}

export function flameGraphExports(params: Params, shape: Params, { zoom }: Zooms): ExportFile[] {
  const drawn = { ...params, ...shape, zoom };
  // Other tools invert by themselves. The server needs to know of it only to find the zoom.
  const upright = { ...params, zoom, invert: !!zoom && shape.invert };
  return [
    file("Flame graph as SVG", drawn, "svg", ".svg"),
    file("Call graph as SVG", upright, "callgraph", "-calls.svg"),
    ...stacks(upright, drawn),
  ];
}

export function callGraphExports(params: Params, size: string): ExportFile[] {
  return [file("Call graph as SVG", { ...params, max_nodes: size }, "callgraph", "-calls.svg"), ...stacks(params)];
}

export function functionExports(params: Params, root: string, { callers, callees }: Zooms): ExportFile[] {
  return [
    file("Callers as SVG", { ...params, root, invert: true, zoom: callers }, "svg", "-callers.svg"),
    file("Callees as SVG", { ...params, root, zoom: callees }, "svg", "-callees.svg"),
    ...stacks({ ...params, focus: [...[params.focus].flat().map(String), exactly(root)] }),
  ];
}
