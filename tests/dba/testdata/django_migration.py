from pathlib import Path

from django.db import migrations

SQL = Path(__file__).with_name("fenceq.sql").read_text()


class Migration(migrations.Migration):
    operations = [migrations.RunSQL(SQL)]
