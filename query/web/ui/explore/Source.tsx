// A function's lines, each with its cost and its code.

import { Text } from "@mantine/core";
import type { JSX } from "react";
import { useApi } from "../api/client";
import type { FunctionSource, SourceFile } from "../api/types";
import { amount } from "../lib/units";
import type { Params } from "../lib/url";
import { Async } from "../parts/Async";
import { barStyle } from "../parts/FunctionTable";
import { Scroll } from "../parts/Scroll";

function FileRows({ file, largest, unit }: { file: SourceFile; largest: number; unit: string }): JSX.Element {
  const shortPath = file.path.split("/").slice(-3).join("/") || "?";
  const cost = (value: number): JSX.Element => (
    <td className="number" style={barStyle([value / largest, "var(--bar)"])}>
      {value !== 0 && amount(value, unit)}
    </td>
  );
  return (
    <tbody>
      <tr>
        <td colSpan={4} className="name" title={`${file.path}\n${file.note}`}>
          <span>
            <b>{shortPath}</b> {file.note}
          </span>
        </td>
      </tr>
      {file.lines.map(({ number, text, self, total }, at) => (
        <tr
          key={number}
          className={at > 0 && text !== null && file.lines[at - 1]?.number !== number - 1 ? "after-gap" : undefined}
        >
          {cost(self)}
          {cost(total)}
          <td className="number">{number}</td>
          <td className="source" title={text ?? undefined}>
            {text ?? `${shortPath}:${number}`}
          </td>
        </tr>
      ))}
    </tbody>
  );
}

export function Source({ name, params }: { name: string; params: Params }): JSX.Element {
  const reply = useApi<FunctionSource>("source", { ...params, function: name }, { keep: true });
  return (
    <Async reply={reply} what="its lines" height={60}>
      {({ files, summary }) => {
        const largest = Math.max(...files.flatMap((file) => file.lines.map((line) => Math.abs(line.total))));
        if (files.length === 0)
          return (
            <Text size="sm" c="dimmed">
              These profiles have no line numbers for it.
            </Text>
          );
        return (
          <Scroll label="Its lines" maxHeight={420}>
            <table className="dense fixed" aria-label="Lines">
              <thead>
                <tr>
                  <th className="number" style={{ width: 90 }}>
                    Self
                  </th>
                  <th className="number" style={{ width: 90 }}>
                    Total
                  </th>
                  <th className="number" style={{ width: 60 }}>
                    Line
                  </th>
                  <th>Code</th>
                </tr>
              </thead>
              {files.map((file) => (
                <FileRows key={file.path} file={file} largest={largest} unit={summary.unit} />
              ))}
            </table>
          </Scroll>
        );
      }}
    </Async>
  );
}
