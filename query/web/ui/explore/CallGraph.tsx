// The call graph, laid out by Graphviz. This file and that are fetched when it is first shown.

import { Button, Group, Text } from "@mantine/core";
import { type Graph, instance } from "@viz-js/viz";
import { type JSX, type PointerEvent, use, useLayoutEffect, useMemo, useRef, useState } from "react";
import { useApi } from "../api/client";
import type { CallGraph as Calls } from "../api/types";
import { Choice, plain } from "../controls/Choice";
import { useDark, useSearchPattern } from "../lib/hooks";
import { shortName } from "../lib/names";
import { amount, grouped, percent } from "../lib/units";
import { go, type Params, update } from "../lib/url";
import { Async } from "../parts/Async";

interface Props {
  params: Params;
  /** How many functions. */
  size: string;
  link?: (name: string) => string;
  height: number;
}

const graphviz = instance();
const SIZES = ["20", "40", "80", "160"];
const LONGEST_NAME = 44;

/** Graphviz reads escapes and entities within a label. */
function label(name: string): string {
  const short = shortName(name).replace(/\p{Cc}/gu, " ");
  const cut = short.length > LONGEST_NAME ? `…${short.slice(1 - LONGEST_NAME)}` : short;
  return cut.toWellFormed().replaceAll("\\", "\\\\").replaceAll("&", "&amp;");
}

function describe({ nodes, edges, summary: { unit } }: Calls, dark: boolean): Graph {
  const [ink, line] = dark ? ["#f1f3f5", "#909296"] : ["#16181b", "#868e96"];
  const heat = (share: number): string =>
    `#${dark ? "e8590c" : "fd7e14"}${Math.round(20 + 190 * Math.min(1, Math.abs(share)))
      .toString(16)
      .padStart(2, "0")}`;
  const largestSelf = Math.max(...nodes.map((node) => Math.abs(node.self_share)), 1e-9);
  return {
    graphAttributes: { bgcolor: "transparent", nodesep: 0.25, ranksep: 0.3, nslimit: 8, mclimit: 0.5 },
    nodeAttributes: {
      shape: "box",
      style: "filled,rounded",
      fontname: "Helvetica",
      fontcolor: ink,
      color: line,
      margin: "0.16,0.06",
    },
    edgeAttributes: { fontname: "Helvetica", fontsize: 11, fontcolor: ink, color: line, arrowsize: 0.7 },
    nodes: nodes.map((node, at) => ({
      name: String(at),
      attributes: {
        id: `function-${at}`,
        label: [
          label(node.function),
          `total ${amount(node.total, unit)} (${percent(node.total_share)})`,
          node.self !== 0 && `self ${amount(node.self, unit)} (${percent(node.self_share)})`,
        ]
          .filter(Boolean)
          .join("\\n"),
        fontsize: 12 + Math.round(12 * Math.sqrt(Math.abs(node.self_share) / largestSelf)),
        fillcolor: heat(node.total_share),
      },
    })),
    edges: edges.map(({ caller, callee, value, share, residual }) => ({
      tail: String(caller),
      head: String(callee),
      attributes: {
        label: ` ${amount(value, unit).replaceAll("\\", "")}`,
        penwidth: 1 + 5 * Math.min(1, Math.abs(share)),
        weight: 1 + Math.round(50 * Math.abs(share)),
        style: residual ? "dashed" : "solid",
      },
    })),
  };
}

function Picture({
  calls,
  link,
  height,
  scale,
}: Omit<Props, "params" | "size"> & { calls: Calls; scale: number }): JSX.Element {
  const [viz, dark, host] = [use(graphviz), useDark(), useRef<HTMLDivElement>(null)];
  const svg = useMemo(() => viz.renderSVGElement(describe(calls, dark)), [viz, calls, dark]);
  const [dragged, search] = [useRef(0), useSearchPattern()?.here];

  useLayoutEffect(() => {
    for (const title of svg.querySelectorAll("title")) title.textContent = "";
    calls.nodes.forEach((node, at) => {
      const box = svg.querySelector(`#function-${at}`);
      box?.querySelector("title")?.append(node.function);
      box?.classList.toggle("faded", !!search && !search.test(node.function));
    });
  }, [svg, calls, search]);
  useLayoutEffect(() => {
    const view = host.current;
    if (!view) return;
    const { width, height } = svg.viewBox.baseVal;
    // As wide as the panel, but never so small that it cannot be read.
    const fit = Math.min(1.1, Math.max(0.75, (view.clientWidth - 16) / width)) * scale;
    const middle = [(view.scrollLeft + view.clientWidth / 2) / view.scrollWidth, view.scrollTop / view.scrollHeight];
    const isNew = !svg.isConnected;
    Object.assign(svg.style, { width: `${width * fit}px`, height: `${height * fit}px` });
    view.replaceChildren(svg);
    const first = svg.querySelector("#function-0")?.getBoundingClientRect();
    const across =
      isNew && first ? first.x + first.width / 2 - svg.getBoundingClientRect().x : (middle[0] ?? 0) * view.scrollWidth;
    view.scrollTo(across - view.clientWidth / 2, isNew ? 0 : (middle[1] ?? 0) * view.scrollHeight);
  }, [host, svg, scale]);

  const pan = (event: PointerEvent): void => {
    if (event.buttons !== 1) return;
    dragged.current += Math.abs(event.movementX) + Math.abs(event.movementY);
    event.currentTarget.scrollBy(-event.movementX, -event.movementY);
  };
  const open = ({ target, button }: PointerEvent): void => {
    const node = calls.nodes[Number((target as Element).closest(".node")?.id.split("-")[1])];
    if (node && link && button === 0 && dragged.current < 5) go(link(node.function));
    dragged.current = 0;
  };
  return (
    <div
      ref={host}
      className="calls"
      role="img"
      aria-label="Call graph"
      // biome-ignore lint/a11y/noNoninteractiveTabindex: the arrow keys scroll it.
      tabIndex={0}
      style={{ height: height - 34 }}
      onPointerMove={pan}
      onPointerUp={open}
    />
  );
}

export default function CallGraph({ params, size, ...rest }: Props): JSX.Element {
  const [scale, setScale] = useState(1);
  const reply = useApi<Calls>("callgraph", { ...params, max_nodes: size }, { keep: true });
  return (
    <Async reply={reply} what="the call graph">
      {(calls) => (
        <>
          <Group gap="xs" h={34} wrap="nowrap">
            <Choice
              label="Functions shown"
              value={size}
              options={plain(SIZES)}
              onChange={(functions) => update({ functions })}
            />
            <Text size="xs" c="dimmed" flex={1} truncate>
              of {grouped(calls.functions)}. A dashed call passes through others. Drag to move, click to open.
            </Text>
            <Button
              size="compact-xs"
              variant="default"
              aria-label="Smaller"
              onClick={() => setScale(Math.max(0.2, scale / 1.4))}
            >
              −
            </Button>
            <Button
              size="compact-xs"
              variant="default"
              aria-label="Larger"
              onClick={() => setScale(Math.min(4, scale * 1.4))}
            >
              +
            </Button>
          </Group>
          <Picture calls={calls} scale={scale} {...rest} />
        </>
      )}
    </Async>
  );
}
