import { Menu, VisuallyHidden } from "@mantine/core";
import { useElementSize } from "@mantine/hooks";
import { type JSX, type KeyboardEvent, type MouseEvent, useLayoutEffect, useMemo, useRef, useState } from "react";
import type { FlameNode } from "../api/types";
import { useDark } from "../lib/hooks";
import { Tip } from "../parts/Tip";
import { byChange, byPackage } from "./colors";
import { Details, figures, type Scale } from "./Details";
import { type Box, boxAt, buildTree, findMatches, layOut, neighbour } from "./layout";
import { paint, ROW_PX, rowTop, type Scene } from "./paint";

/** Something to do with a function, from the context menu or by its key. */
export interface Action {
  label: string;
  key: string;
  run: (name: string) => void;
}

interface Props {
  label: string;
  nodes: FlameNode[];
  scale: Scale;
  /** A node's id. One that is not there shows the whole graph. */
  zoom: string;
  onZoom: (id: string) => void;
  search?: RegExp;
  actions: Action[];
  maxHeight: number;
  upward?: boolean;
}

interface Pointer {
  box: Box;
  x: number;
  y: number;
}

const CALLERS_IN_VIEW = 2;

export function FlameCanvas(props: Props): JSX.Element {
  const { label, nodes, scale, zoom, onZoom, search, actions, maxHeight, upward = false } = props;
  const { ref: sizer, width } = useElementSize<HTMLDivElement>();
  const scroller = useRef<HTMLDivElement>(null);
  const canvas = useRef<HTMLCanvasElement>(null);
  const [hover, setHover] = useState<Pointer | null>(null);
  const [menu, setMenu] = useState<Pointer | null>(null);
  const [cursorId, setCursorId] = useState<string | null>(null);
  const dark = useDark();

  const tree = useMemo(() => buildTree(nodes), [nodes]);
  const zoomed = useMemo(
    () =>
      Math.max(
        0,
        nodes.findIndex((node) => node.id === zoom),
      ),
    [nodes, zoom],
  );
  const rows = useMemo(() => layOut(tree, zoomed, width), [tree, zoomed, width]);
  const matches = useMemo(() => (search ? findMatches(tree, search) : null), [tree, search]);
  const color = useMemo(() => (scale.basis ? byChange(scale.basis, dark) : byPackage(dark)), [scale.basis, dark]);
  const zoomLevel = nodes[zoomed]?.level ?? 0;
  const scene: Scene = useMemo(
    () => ({ tree, rows, zoomLevel, color, matches, dark, upward }),
    [tree, rows, zoomLevel, color, matches, dark, upward],
  );
  const cursor = useMemo(
    () => (cursorId ? rows.flat().find((box) => nodes[box.node]?.id === cursorId) : undefined),
    [rows, nodes, cursorId],
  );
  // Room below, so that a deep zoom can be scrolled to the top however shallow its own stacks are.
  const hidden = Math.max(0, zoomLevel - CALLERS_IN_VIEW) * ROW_PX;
  const height = Math.min(maxHeight, rows.length * ROW_PX - (upward ? 0 : hidden));

  const repaint = (): void => {
    if (canvas.current) paint(canvas.current, scene, scroller.current?.scrollTop ?? 0);
  };
  useLayoutEffect(() => {
    scroller.current?.scrollTo({ top: upward ? rows.length * ROW_PX - hidden - height : hidden });
  }, [upward, hidden, height, rows.length]);
  // biome-ignore lint/correctness/useExhaustiveDependencies: the picture depends on these two alone.
  useLayoutEffect(repaint, [scene, height]);

  const pointer = (event: MouseEvent<HTMLElement>): Pointer | null => {
    const frame = event.currentTarget.getBoundingClientRect();
    const row = Math.floor((event.clientY - frame.top + event.currentTarget.scrollTop) / ROW_PX);
    const box = boxAt(rows, upward ? rows.length - 1 - row : row, event.clientX - frame.left);
    return box ? { box, x: event.clientX, y: event.clientY } : null;
  };
  const zoomTo = (node: number): void => {
    setHover(null);
    onZoom(node > 0 ? (nodes[node]?.id ?? "") : "");
  };
  const isFunction = (node: number): boolean => node > 0 && !nodes[node]?.other;

  const onKeyDown = (event: KeyboardEvent): void => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const node = cursor?.node ?? zoomed;
    const action = actions.find(({ key }) => key === event.key);
    if (event.key.startsWith("Arrow")) {
      const flipped: Record<string, string> = upward ? { ArrowUp: "ArrowDown", ArrowDown: "ArrowUp" } : {};
      const next = nodes[neighbour(tree, rows, node, flipped[event.key] ?? event.key) ?? node];
      setCursorId(next?.id ?? null);
      const [top, view] = [rowTop(scene, next?.level ?? 0), event.currentTarget];
      view.scrollTop = Math.min(top, Math.max(view.scrollTop, top + ROW_PX - height));
    } else if (event.key === "Enter") zoomTo(node);
    else if (event.key === "Backspace") zoomTo(tree.parents[zoomed] ?? 0);
    else if (event.key === "Escape") zoomTo(0);
    else if (action && isFunction(node)) action.run(nodes[node]?.name ?? "");
    else return;
    event.preventDefault();
  };

  const outline = (box: Box | undefined, kind: string): JSX.Element | null =>
    box ? (
      <div className={kind} style={{ left: box.x, top: rowTop(scene, box.level), width: Math.max(box.width, 2) }} />
    ) : null;
  const [hovered, chosen] = [hover && nodes[hover.box.node], cursor && nodes[cursor.node]];
  return (
    <>
      <div
        ref={scroller}
        className="flame"
        role="application"
        aria-label={label}
        // biome-ignore lint/a11y/noNoninteractiveTabindex: it is a widget with keys of its own.
        tabIndex={0}
        style={{ height, cursor: hover ? "pointer" : undefined }}
        onScroll={repaint}
        onKeyDown={onKeyDown}
        onMouseMove={(event) => setHover(pointer(event))}
        onMouseLeave={() => setHover(null)}
        onClick={(event) => {
          const hit = pointer(event);
          setCursorId(null);
          if (hit) zoomTo(hit.box.node);
        }}
        onContextMenu={(event) => {
          const hit = pointer(event);
          if (!hit || !isFunction(hit.box.node) || actions.length === 0) return;
          event.preventDefault();
          setMenu(hit);
        }}
      >
        <div ref={sizer} style={{ height: rows.length * ROW_PX, position: "relative" }}>
          <canvas ref={canvas} style={{ height }} />
          {outline(hover?.box, "outline")}
          {outline(cursor, "outline cursor")}
        </div>
      </div>
      {chosen && (
        <div className="cursor-details">
          <VisuallyHidden role="status">{`${chosen.name}: ${figures(chosen, tree.size, scale).flat().join(" ")}`}</VisuallyHidden>
          <Details node={chosen} size={tree.size} scale={scale} />
        </div>
      )}
      {hover && hovered && !menu && (
        <Tip x={hover.x} y={hover.y}>
          <Details node={hovered} size={tree.size} scale={scale} />
        </Tip>
      )}
      {menu && (
        <Menu opened onClose={() => setMenu(null)} position="bottom-start" offset={2} shadow="md">
          <Menu.Target>
            <div style={{ position: "fixed", left: menu.x, top: menu.y }} />
          </Menu.Target>
          <Menu.Dropdown>
            {actions.map(({ label, key, run }) => (
              <Menu.Item
                key={key}
                rightSection={<kbd>{key}</kbd>}
                onClick={() => run(nodes[menu.box.node]?.name ?? "")}
              >
                {label}
              </Menu.Item>
            ))}
          </Menu.Dropdown>
        </Menu>
      )}
    </>
  );
}
