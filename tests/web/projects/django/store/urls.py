from django.contrib.staticfiles.urls import staticfiles_urlpatterns
from django.urls import path

from . import views

NAMES = ("whoami", "upload", "raw", "download", "stream", "fail", "hang", "products", "order")

urlpatterns = [
    *(path(name, getattr(views, name)) for name in NAMES),
    path("whoami/<word>", views.whoami),
    *staticfiles_urlpatterns(),
]
