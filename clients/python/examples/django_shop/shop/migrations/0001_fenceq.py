from django.db import migrations

import fenceq


def install(apps, schema_editor):
    fenceq.migrate(schema_editor.connection)


class Migration(migrations.Migration):
    atomic = False  # each of fenceq's migrations commits by itself
    operations = (migrations.RunPython(install, migrations.RunPython.noop),)
