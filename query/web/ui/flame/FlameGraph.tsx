import { Button, Group, Text } from "@mantine/core";
import type { JSX } from "react";
import { type Reply, useApi } from "../api/client";
import type { AnyFlameGraph as Graph } from "../api/types";
import { useSearchPattern } from "../lib/hooks";
import { shortName } from "../lib/names";
import { type Params, update, useParam } from "../lib/url";
import { Async } from "../parts/Async";
import { type Action, FlameCanvas } from "./FlameCanvas";

interface Props {
  label: string;
  route: "flamegraph" | "diff-flamegraph";
  params: Params;
  /** The graph for those, without a zoom. */
  whole: Reply<Graph>;
  /** The URL parameter that holds its zoom. */
  zoomParam: string;
  actions: Action[];
  /** A function to scroll to, unless the URL names one. */
  show?: string;
  maxHeight: number;
  upward?: boolean;
}

/** A flame graph that zooms at once, and then fetches what the node budget had cut below that node. */
export function FlameGraph({ route, params, whole, zoomParam, actions, show, ...canvas }: Props): JSX.Element {
  const [zoom, linked, isExpanded] = [useParam(zoomParam), useParam("show"), useParam("expand") !== ""];
  const search = useSearchPattern()?.here;
  const needsDetail = zoom !== "" && !whole.isPlaceholderData && !!whole.data?.nodes.some((node) => node.other);
  const detail = useApi<Graph>(route, { ...params, zoom }, { when: needsDetail, keep: true });
  // While it loads, the last detail still has a node that was clicked in it, and the whole graph may not.
  const has = (graph: Graph | undefined): boolean => !!graph?.nodes.some((node) => node.id === zoom);
  const showsDetail =
    needsDetail && (!detail.isPlaceholderData ? !detail.isPending : !has(whole.data) && has(detail.data));

  return (
    <Async reply={showsDetail ? detail : whole} what="the flame graph">
      {({ nodes, summary, basis }) => {
        const zoomed = zoom ? nodes.find((node) => node.id === zoom) : undefined;
        if (nodes.length < 2)
          return (
            <Text c="dimmed" size="sm" p="md">
              There are no stacks to draw.
            </Text>
          );
        return (
          <>
            <Group gap={4} h={28} wrap="nowrap" mb={2} display={params.root && !zoom ? "none" : undefined}>
              {zoomed ? (
                <>
                  <Button size="compact-xs" variant="light" onClick={() => update({ [zoomParam]: null })} flex="none">
                    Zoom out
                  </Button>
                  <Text size="xs" ff="monospace" truncate flex={1} title={zoomed.name} data-testid="zoomed">
                    {shortName(zoomed.name)}
                  </Text>
                  {!zoomed.other &&
                    actions.map(({ label, key, run }) => (
                      <Button
                        key={key}
                        size="compact-xs"
                        variant="default"
                        flex="none"
                        onClick={() => run(zoomed.name)}
                      >
                        {label}
                      </Button>
                    ))}
                </>
              ) : (
                <Text size="xs" c="dimmed" truncate>
                  {zoom && !detail.isFetching && "The stack that this link zoomed into is not in this selection. "}
                  Click to zoom, right-click for more. Arrow keys move, Enter zooms in and Esc out.
                </Text>
              )}
            </Group>
            <FlameCanvas
              {...canvas}
              nodes={nodes}
              scale={{ summary, basis, isInverted: !!params.invert }}
              search={search}
              show={linked || show}
              isExpanded={isExpanded}
              zoom={zoom}
              onZoom={(id) => update({ [zoomParam]: id })}
              actions={actions}
            />
          </>
        );
      }}
    </Async>
  );
}
