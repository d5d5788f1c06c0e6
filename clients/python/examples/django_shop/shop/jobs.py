from django.db import connection, transaction

import fenceq

from .models import Invoice, Order

invoice = fenceq.Kind("invoice", int)
worker = fenceq.Worker()


def place_order() -> int:
    with transaction.atomic():
        order = Order.objects.create()
        return invoice.enqueue(connection, order.id)


@worker.handle(invoice)
def render(job: fenceq.Job[int]) -> None:
    with job.finish(connection):
        Invoice.objects.create(order_id=job.args)
