// The roles as separate processes, on a real Apache Kafka and a real MinIO, all on loopback.

import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { copyFileSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "@playwright/test";
import { launch, setting } from "./support";

const [USER, SECRET] = ["flamelake", "flamelake-secret"];

async function freeAddress() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return `127.0.0.1:${port}`;
}

async function kafka(cwd, running) {
  const cache = join(setting("FLAMELAKE_TEST_TMP"), "web-kafka");
  mkdirSync(cache, { recursive: true });
  copyFileSync(new URL("../../../tests/kafka/pom.xml", import.meta.url), join(cache, "pom.xml"));
  execFileSync("mvn", ["-B", "-q", "dependency:copy-dependencies", `-DoutputDirectory=${join(cwd, "jars")}`], {
    cwd: cache,
  });
  const [address, controller] = [await freeAddress(), await freeAddress()];
  const settings = [
    "process.roles=broker,controller",
    "node.id=1",
    "log.dirs=kafka",
    `listeners=PLAINTEXT://${address},CONTROLLER://${controller}`,
    "controller.listener.names=CONTROLLER",
    `controller.quorum.voters=1@${controller}`,
    "offsets.topic.replication.factor=1",
    "offsets.topic.num.partitions=1",
    "group.initial.rebalance.delay.ms=0",
  ];
  writeFileSync(join(cwd, "server.properties"), settings.join("\n"));
  const java = ["-Xmx512m", "-XX:TieredStopAtLevel=1", "-Dlog4j2.level=INFO", "-cp", "jars/*"];
  execFileSync(
    "java",
    [...java, "kafka.tools.StorageTool", "format", "-c", "server.properties", "-t", "ZmxhbWVsYWtlLXRlc3RzMQ"],
    { cwd },
  );
  running.push(launch("java", [...java, "kafka.Kafka", "server.properties"], { cwd }));
  await running.at(-1).said(/Kafka Server started/);
  return address;
}

async function minio(cwd, running) {
  const address = await freeAddress();
  mkdirSync(join(cwd, "buckets/profiles"), { recursive: true });
  const env = {
    PATH: process.env.PATH,
    HOME: cwd,
    MINIO_ROOT_USER: USER,
    MINIO_ROOT_PASSWORD: SECRET,
    MINIO_UPDATE: "off",
    MINIO_BROWSER: "off",
  };
  running.push(launch("minio", ["server", "buckets", "--address", address], { cwd, env }));
  await expect(async () => expect((await fetch(`http://${address}/minio/health/cluster`)).ok).toBe(true)).toPass();
  return `http://${address}`;
}

/** Calls `use` with the query server's URL. */
export async function withRolesApart(use) {
  const [folder, running] = [mkdtempSync(join(tmpdir(), "flamelake-apart-")), []];
  try {
    const env = {
      AWS_ENDPOINT: await minio(folder, running),
      AWS_REGION: "us-east-1",
      AWS_ACCESS_KEY_ID: USER,
      AWS_SECRET_ACCESS_KEY: SECRET,
    };
    const bus = ["--kafka", await kafka(folder, running)];
    const role = async (name, ...flags) => {
      const args = [name, "--store", "s3://profiles/web", "--listen", "127.0.0.1:0", ...flags];
      running.push(launch(setting("FLAMELAKE_BIN"), args, { env }));
      return running.at(-1).said(/(?<=listening on )http:\S+(?=\s)/);
    };
    await role("ingester", ...bus);
    await use(await role("query", "--receiver", await role("receiver", ...bus)));
  } finally {
    await Promise.all(running.map((one) => one.stop()));
    rmSync(folder, { recursive: true, force: true });
  }
}
