from alembic import op

import fenceq

revision = "install_fenceq"
down_revision = None


def upgrade():
    with op.get_context().autocommit_block():  # each of fenceq's migrations commits by itself
        fenceq.migrate(op.get_bind())
