from django.db import migrations, models

GUARD = """CREATE TRIGGER fenced AFTER INSERT OR UPDATE OR DELETE ON shop_invoice
           FOR EACH STATEMENT EXECUTE FUNCTION fenceq.require_fence()"""


class Migration(migrations.Migration):
    dependencies = (("shop", "0001_fenceq"),)
    operations = (
        migrations.CreateModel("Order", [("id", models.BigAutoField(primary_key=True))]),
        migrations.CreateModel(
            "Invoice", [("id", models.BigAutoField(primary_key=True)), ("order_id", models.IntegerField())]
        ),
        migrations.RunSQL(GUARD, "DROP TRIGGER fenced ON shop_invoice"),
    )
