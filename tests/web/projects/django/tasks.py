"""The project's jobs."""

import os

import django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
django.setup()


def stock(name):
    from store.models import Product

    Product.objects.create(name=name)
    return os.getpid()
