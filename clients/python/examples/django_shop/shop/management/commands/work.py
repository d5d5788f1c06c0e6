from django.core.management.base import BaseCommand

from ...jobs import worker


class Command(BaseCommand):
    def handle(self, *args, **options):
        worker.run()
