import { gzipSync } from "node:zlib";
import { defineConfig, type Plugin } from "vite";

/** The binary embeds each asset gzipped, and sends it so. */
const gzip: Plugin = {
  name: "gzip",
  generateBundle: {
    order: "post",
    handler(_, bundle): void {
      for (const [name, file] of Object.entries(bundle)) {
        const source = gzipSync(file.type === "chunk" ? file.code : file.source, { level: 9 });
        this.emitFile({ type: "asset", fileName: `${name}.gz`, source });
      }
    },
  },
};

export default defineConfig({
  base: "./",
  plugins: [gzip],
  build: {
    chunkSizeWarningLimit: 2000,
    reportCompressedSize: false,
    rollupOptions: {
      // Libraries mark their files "use client" for servers that render React, and this is none.
      onLog(level, log, handler): void {
        if (log.code !== "MODULE_LEVEL_DIRECTIVE") handler(level, log);
      },
    },
  },
  server: {
    host: "127.0.0.1",
    proxy: { "/api": process.env.FLAMELAKE_SERVER ?? "http://127.0.0.1:4040" },
  },
});
