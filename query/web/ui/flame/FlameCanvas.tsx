import { Menu, VisuallyHidden } from "@mantine/core";
import { useElementSize } from "@mantine/hooks";
import { type JSX, type KeyboardEvent, type MouseEvent, useLayoutEffect, useMemo, useRef, useState } from "react";
import type { FlameNode } from "../api/types";
import { useDark } from "../lib/hooks";
import { Tip } from "../parts/Tip";
import { byChange, byPackage } from "./colors";
import { Details, figures, type Scale } from "./Details";
import { type Box, boxAt, buildTree, findMatches, layOut, neighbour, runOf, widestBox } from "./layout";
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
  /** A function to scroll to. */
  show?: string;
  /** Every frame has a row of its own. */
  isExpanded?: boolean;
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
const ROWS_ABOVE_SOUGHT = 8;

export function FlameCanvas(props: Props): JSX.Element {
  const { label, nodes, scale, zoom, onZoom, search, show, isExpanded, actions, maxHeight, upward = false } = props;
  const { ref: sizer, width } = useElementSize<HTMLDivElement>();
  const scroller = useRef<HTMLDivElement>(null);
  const canvas = useRef<HTMLCanvasElement>(null);
  const [hover, setHover] = useState<Pointer | null>(null);
  const [menu, setMenu] = useState<Pointer | null>(null);
  const [cursorId, setCursorId] = useState<string | null>(null);
  const [openedIds, setOpenedIds] = useState<string[]>([]);
  const dark = useDark();

  const tree = useMemo(() => buildTree(nodes), [nodes]);
  const zoomed = useMemo(
    () =>
      zoom
        ? Math.max(
            0,
            nodes.findIndex((node) => node.id === zoom),
          )
        : 0,
    [nodes, zoom],
  );
  const matches = useMemo(() => (search ? findMatches(tree, search) : null), [tree, search]);
  const rows = useMemo(() => {
    const staysApart = (node: number): boolean =>
      isExpanded || matches?.[node] === 2 || nodes[node]?.name === show || openedIds.includes(nodes[node]?.id ?? "");
    return layOut(tree, zoomed, width, staysApart);
  }, [tree, nodes, zoomed, width, isExpanded, matches, show, openedIds]);
  const color = useMemo(() => (scale.basis ? byChange(scale.basis, dark) : byPackage(dark)), [scale.basis, dark]);
  const zoomBox = rows.find((row) => row[0]?.node === zoomed)?.[0];
  const zoomRow = zoomBox?.row ?? 0;
  const scene: Scene = useMemo(
    () => ({ tree, rows, zoomRow, color, matches, dark, upward }),
    [tree, rows, zoomRow, color, matches, dark, upward],
  );
  const cursor = useMemo(
    () => (cursorId ? widestBox(rows, (box) => nodes[box.node]?.id === cursorId) : undefined),
    [rows, nodes, cursorId],
  );
  const sought = useMemo(() => {
    if (matches) return widestBox(rows, (box) => matches[box.node] === 2);
    return show && zoomed === 0 ? widestBox(rows, (box) => nodes[box.node]?.name === show) : undefined;
  }, [rows, nodes, matches, show, zoomed]);
  // Room below, so that a deep zoom can be scrolled to the top however shallow its own stacks are.
  const hidden = Math.max(0, zoomRow - CALLERS_IN_VIEW) * ROW_PX;
  const height = Math.min(maxHeight, rows.length * ROW_PX - (upward ? 0 : hidden));
  const skipped = Math.max(hidden, ((sought?.row ?? 0) - ROWS_ABOVE_SOUGHT) * ROW_PX);

  const roomBelow = upward || rows.length * ROW_PX <= height ? 0 : skipped + height;

  const repaint = (): void => {
    if (canvas.current) paint(canvas.current, scene, scroller.current?.scrollTop ?? 0);
  };
  const upwardTop = upward ? rows.length * ROW_PX - skipped - height : null;
  const isLaidOut = width > 0;
  useLayoutEffect(() => {
    if (isLaidOut) scroller.current?.scrollTo({ top: upwardTop ?? skipped });
  }, [upwardTop, skipped, isLaidOut]);
  // biome-ignore lint/correctness/useExhaustiveDependencies: the picture depends on these two alone.
  useLayoutEffect(repaint, [scene, height]);

  const pointer = (event: MouseEvent<HTMLElement>): Pointer | null => {
    const frame = event.currentTarget.getBoundingClientRect();
    const row = Math.floor((event.clientY - frame.top + event.currentTarget.scrollTop) / ROW_PX);
    const box = boxAt(rows, upward ? rows.length - 1 - row : row, event.clientX - frame.left);
    return box ? { box, x: event.clientX, y: event.clientY } : null;
  };
  const zoomTo = (node: number): void => onZoom(node > 0 ? (nodes[node]?.id ?? "") : "");
  const open = ({ node, last }: Box): void => {
    setHover(null);
    if (node === last) zoomTo(node);
    else setOpenedIds([...openedIds, nodes[node]?.id ?? ""]);
  };
  const isFunction = (node: number): boolean => node > 0 && !nodes[node]?.other;

  const onKeyDown = (event: KeyboardEvent): void => {
    const box = cursor ?? zoomBox;
    if (!box || event.ctrlKey || event.metaKey || event.altKey) return;
    const action = actions.find(({ key }) => key === event.key);
    if (event.key.startsWith("Arrow")) {
      const flipped: Record<string, string> = upward ? { ArrowUp: "ArrowDown", ArrowDown: "ArrowUp" } : {};
      const next = neighbour(rows, box, flipped[event.key] ?? event.key) ?? box;
      setCursorId(nodes[next.node]?.id ?? null);
      const [top, view] = [rowTop(scene, next.row), event.currentTarget];
      view.scrollTop = Math.min(top, Math.max(view.scrollTop, top + ROW_PX - height));
    } else if (event.key === "Enter") open(box);
    else if (event.key === "Backspace") zoomTo(tree.parents[zoomed] ?? 0);
    else if (event.key === "Escape") zoomTo(0);
    else if (action && isFunction(box.node)) action.run(nodes[box.node]?.name ?? "");
    else return;
    event.preventDefault();
  };

  const outline = (box: Box | undefined, kind: string): JSX.Element | null =>
    box ? (
      <div className={kind} style={{ left: box.x, top: rowTop(scene, box.row), width: Math.max(box.width, 2) }} />
    ) : null;
  const details = (box: Box): JSX.Element => (
    <Details run={runOf(tree, box).flatMap((node) => nodes[node] ?? [])} size={tree.size} scale={scale} />
  );
  const chosen = cursor && nodes[cursor.node];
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
          if (hit) open(hit.box);
        }}
        onContextMenu={(event) => {
          const hit = pointer(event);
          if (!hit || !isFunction(hit.box.node) || actions.length === 0) return;
          event.preventDefault();
          setMenu(hit);
        }}
      >
        <div ref={sizer} style={{ height: Math.max(rows.length * ROW_PX, roomBelow), position: "relative" }}>
          <canvas ref={canvas} style={{ height }} />
          {outline(sought, "outline sought")}
          {outline(hover?.box, "outline")}
          {outline(cursor, "outline cursor")}
        </div>
      </div>
      {cursor && chosen && (
        <div className="cursor-details">
          <VisuallyHidden role="status">{`${chosen.name}: ${figures(chosen, tree.size, scale).flat().join(" ")}`}</VisuallyHidden>
          {details(cursor)}
        </div>
      )}
      {hover && rows[hover.box.row]?.includes(hover.box) && !menu && (
        <Tip x={hover.x} y={hover.y}>
          {details(hover.box)}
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
