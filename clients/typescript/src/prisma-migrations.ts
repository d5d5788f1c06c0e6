#!/usr/bin/env node
// The command fenceq-prisma. It adds fenceq's migrations to Prisma's, apart from those that it has added before.
import { mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { migrations, statementFor } from "./migrate.js";

const [folder = "prisma/migrations", ...extra] = process.argv.slice(2);
if (folder.startsWith("-") || extra.length > 0) {
  console.error("usage: fenceq-prisma [FOLDER]\n\nAdds fenceq's migrations to FOLDER, by default prisma/migrations.");
  process.exit(2);
}

mkdirSync(folder, { recursive: true });
const present = readdirSync(folder);
const timestamp = new Date().toISOString().replace(/\D/g, "").slice(0, 14);
for (const migration of migrations()) {
  const suffix = `_fenceq_${String(migration.version).padStart(5, "0")}`;
  if (present.some((name) => name.endsWith(suffix))) continue;
  const path = join(folder, timestamp + suffix);
  mkdirSync(path);
  writeFileSync(join(path, "migration.sql"), `${statementFor(migration).trimEnd()};\n`);
  console.log(path);
}
