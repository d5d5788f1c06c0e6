from django.db import models


class Order(models.Model):
    pass


class Invoice(models.Model):
    order_id = models.IntegerField()
