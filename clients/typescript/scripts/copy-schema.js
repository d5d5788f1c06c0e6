// Empties dist, and copies the migrations into it, with the statement that applies one.
import { copyFileSync, mkdirSync, readdirSync, rmSync } from "node:fs";

rmSync("dist", { recursive: true, force: true });
mkdirSync("dist/schema", { recursive: true });
for (const name of readdirSync("../../schema")) {
  if (/^\d+_.*\.sql$/.test(name)) copyFileSync(`../../schema/${name}`, `dist/schema/${name}`);
}
copyFileSync("../migration.sql", "dist/migration.sql");
