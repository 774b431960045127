from django.contrib.staticfiles.urls import staticfiles_urlpatterns
from django.http import HttpResponse
from django.urls import path

from . import views

NAMES = ("whoami", "upload", "raw", "download", "stream", "fail", "hang", "products", "order")

urlpatterns = [
    *(path(name, getattr(views, name)) for name in NAMES),
    path("whoami/<word>", views.whoami),
    path("favicon.ico", lambda request: HttpResponse(status=204)),
    *staticfiles_urlpatterns(),
]
