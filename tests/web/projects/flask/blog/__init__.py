import os
import time

from common import RELEASE, describe, is_open
from flask import Blueprint, Flask, redirect, request, send_file, session, stream_with_context

pages = Blueprint("pages", __name__)


def create_app(title="untitled"):
    app = Flask(__name__)
    app.config.update(SECRET_KEY="for tests", TITLE=title)
    app.register_blueprint(pages)
    app.add_url_rule("/title", "title", lambda: app.config["TITLE"])
    return app


@pages.get("/whoami")
@pages.get("/whoami/<word>")
def whoami(word=""):
    return {
        "url": request.url,
        "client": request.remote_addr,
        "word": word,
        "query": request.args.get("q"),
        "release": RELEASE,
        "pid": os.getpid(),
    }


@pages.post("/upload")
def upload():
    return describe(request.files["file"])


@pages.post("/raw")
def raw():
    return describe(request.stream)


@pages.get("/download")
def download():
    return send_file(os.path.abspath("download.bin"), as_attachment=True)


@pages.get("/stream")
def stream():
    def lines():
        yield "first\n"
        while not is_open(request.args["gate"]):
            time.sleep(0.01)
        yield "second\n"

    return stream_with_context(lines())


@pages.get("/fail")
def fail():
    raise RuntimeError("a fault in the view")


@pages.get("/hang")
def hang():
    time.sleep(600)


@pages.post("/login")
def login():
    session["user"] = request.form["user"]
    response = redirect("/account", 303)
    response.set_cookie("theme", "dark")
    return response


@pages.get("/account")
def account():
    return {"user": session.get("user"), "theme": request.cookies.get("theme")}
