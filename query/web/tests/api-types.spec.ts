// The UI's types come from the server's OpenAPI document. To write them anew:
//
//   tests/run web api-types --update-snapshots

import { readFileSync, writeFileSync } from "node:fs";
import { expect, test } from "@playwright/test";
import { compile } from "json-schema-to-typescript";
import { serve } from "./support";

const FILE = new URL("../ui/api/generated.ts", import.meta.url);

/** Descriptions would give each reference a type of its own. */
const withoutDescriptions = (key, value) => (key === "description" && typeof value === "string" ? undefined : value);

/** A reply has every field that may be null. Only a request may leave one out. */
function requireNullable(schema) {
  for (const part of schema.allOf ?? []) requireNullable(part);
  for (const [name, field] of Object.entries(schema.properties ?? {})) {
    const types = [field, ...(field.oneOf ?? [])].flatMap((one) => one.type);
    if (types.includes("null")) schema.required = [...(schema.required ?? []), name];
  }
}

test("the API's types are those of the OpenAPI document", async () => {
  const server = await serve();
  const text = await (await fetch(`${server.url}/api/v1/openapi.json`)).text();
  await server.stop();
  const { schemas } = JSON.parse(text.replaceAll("#/components/schemas/", "#/$defs/"), withoutDescriptions).components;
  for (const [name, schema] of Object.entries(schemas)) if (!/(Request|Change)$/.test(name)) requireNullable(schema);
  const source = await compile({ type: "object", $defs: schemas }, "Schemas", {
    unreachableDefinitions: true,
    additionalProperties: false,
    bannerComment: "// Generated from /api/v1/openapi.json by tests/api-types.spec.ts. Do not edit.",
    style: { printWidth: 120 },
  });
  const types = source.replaceAll(/\/\*\*.*?\*\/\n/gs, "");
  if (test.info().config.updateSnapshots === "changed") writeFileSync(FILE, types);
  expect(readFileSync(FILE, "utf8")).toBe(types);
});
