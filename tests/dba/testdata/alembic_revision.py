from pathlib import Path

from alembic import op

revision = "fenceq"
down_revision = None


def upgrade():
    op.execute(Path(__file__).with_name("fenceq.sql").read_text())
