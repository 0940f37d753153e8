// The SQL editor. This file and CodeMirror are fetched when the page is first shown.

import { PostgreSQL, sql } from "@codemirror/lang-sql";
import { HighlightStyle, syntaxHighlighting } from "@codemirror/language";
import { Compartment, Prec } from "@codemirror/state";
import { EditorView, keymap } from "@codemirror/view";
import { tags } from "@lezer/highlight";
import { basicSetup } from "codemirror";
import { type JSX, useEffect, useEffectEvent, useRef } from "react";

interface Props {
  value: string;
  /** Each table's columns, for completion. */
  tables: Record<string, string[]>;
  onChange: (value: string) => void;
  onRun: () => void;
}

const FUNCTIONS = ["flamegraph", "top", "diff", "diff_flamegraph", "series"];
const completion = new Compartment();

/** The colours are variables of the page's theme. */
const highlighting = HighlightStyle.define([
  { tag: [tags.keyword, tags.typeName], color: "var(--keyword)" },
  { tag: [tags.string, tags.number], color: "var(--literal)" },
  { tag: tags.comment, color: "var(--mantine-color-dimmed)" },
]);

export default function Editor({ value, tables, onChange, onRun }: Props): JSX.Element {
  const host = useRef<HTMLDivElement>(null);
  const view = useRef<EditorView>(null);
  const changed = useEffectEvent(onChange);
  const run = useEffectEvent(onRun);

  useEffect(() => {
    const runKey = {
      key: "Mod-Enter",
      run: (): boolean => {
        run();
        return true;
      },
    };
    const editor = new EditorView({
      parent: host.current ?? undefined,
      extensions: [
        Prec.highest(keymap.of([runKey])),
        basicSetup,
        syntaxHighlighting(highlighting),
        completion.of([]),
        EditorView.lineWrapping,
        EditorView.contentAttributes.of({ "aria-label": "SQL", tabindex: "0" }),
        EditorView.updateListener.of((update) => update.docChanged && changed(update.state.doc.toString())),
      ],
    });
    view.current = editor;
    return () => editor.destroy();
  }, []);

  useEffect(() => {
    const columns = [...new Set(Object.values(tables).flat())].map((label) => ({ label, type: "property", boost: 2 }));
    const functions = FUNCTIONS.map((label) => ({ label, type: "function", boost: 1 }));
    const schema = {
      ...tables,
      ...Object.fromEntries([...columns, ...functions].map((self) => [self.label, { self, children: [] }])),
    };
    view.current?.dispatch({
      effects: completion.reconfigure(sql({ dialect: PostgreSQL, schema, upperCaseKeywords: true })),
    });
  }, [tables]);

  useEffect(() => {
    const doc = view.current?.state.doc;
    if (doc && doc.toString() !== value)
      view.current?.dispatch({ changes: { from: 0, to: doc.length, insert: value } });
  }, [value]);

  return <div ref={host} className="editor" />;
}
