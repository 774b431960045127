from django.db import models


class Product(models.Model):
    name = models.CharField(max_length=100)
    manual = models.FileField(upload_to="manuals", blank=True)

    def __str__(self):
        return self.name
