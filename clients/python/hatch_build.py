"""Copies the migrations of the checkout into the package."""

from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Migrations(BuildHookInterface):
    def initialize(self, version, build_data):
        root = Path(self.root)
        if version == "editable" or (root / "src/fenceq/migrations").is_dir():
            return  # an editable install reads the checkout, and a source distribution has its copy
        files = sorted((root / "../../schema").glob("0*.sql"))
        if not files:
            raise RuntimeError("schema/ is missing: build fenceq in a whole checkout")
        folder = "src/fenceq/migrations" if self.target_name == "sdist" else "fenceq/migrations"
        for file in [*files, root / "../migration.sql"]:
            build_data["force_include"][str(file.resolve())] = f"{folder}/{file.name}"
