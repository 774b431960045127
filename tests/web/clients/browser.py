"""Usage: browser.py SCENE URL [ARGUMENT]...  Plays a scene in Chromium, and prints what it saw."""

import json
import os
import sys
import tempfile

from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

PATIENCE = 60
FLAGS = (
    "--headless",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
)

CHAT = """
const [done] = arguments, heard = [];
const socket = new WebSocket(`ws://${location.host}/echo`, ["chat"]);
socket.binaryType = "arraybuffer";
socket.onopen = () => ["grüß dich", new Uint8Array(300000), "bye"].forEach(m => socket.send(m));
socket.onmessage = ({data}) => heard.push(data.byteLength ?? data);
socket.onclose = ({code, reason, wasClean}) => done([...heard, code, reason, wasClean]);
"""
EVENTS = """
const [done] = arguments, heard = [], source = new EventSource("/events");
source.onmessage = ({data}) => heard.push(data) == 2 && (source.close(), done(heard));
source.onerror = () => done("an error");
"""


def find(browser, selector):
    return WebDriverWait(browser, PATIENCE).until(
        lambda _: browser.find_element(By.CSS_SELECTOR, selector)
    )


def log_in(browser, url):
    browser.get(f"{url}/admin/")
    find(browser, "#id_username").send_keys("ada")
    find(browser, "#id_password").send_keys(os.environ["DJANGO_SUPERUSER_PASSWORD"])
    find(browser, "[type=submit]").click()
    return find(browser, "#user-tools strong").get_attribute("textContent")


def admin(browser, url, name, manual):
    user = log_in(browser, url)
    find(browser, ".model-product .addlink").click()
    find(browser, "#id_name").send_keys(name)
    find(browser, "#id_manual").send_keys(manual)
    find(browser, "[name=_save]").click()
    message = find(browser, ".messagelist .success").text
    return {
        "user": user,
        "message": message,
        "styled": find(browser, "#header").value_of_css_property("display") == "flex",
        "complaints": [entry["message"] for entry in browser.get_log("browser")],
    }


def chat_as_admin(browser, url):
    log_in(browser, url)
    return browser.execute_async_script(CHAT)


def chat_and_events(browser, url):
    browser.get(f"{url}/whoami")
    return [browser.execute_async_script(script) for script in (CHAT, EVENTS)]


def main(scene, *arguments):
    options = webdriver.ChromeOptions()
    options.binary_location = "/usr/bin/chromium"
    for flag in FLAGS:
        options.add_argument(flag)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium has none for root
    # With the driver named, Selenium looks for none to download.
    with webdriver.Chrome(options, webdriver.ChromeService("/usr/bin/chromedriver")) as browser:
        browser.set_script_timeout(PATIENCE)
        browser.set_page_load_timeout(PATIENCE)
        print(json.dumps(globals()[scene](browser, *arguments)))


# Chromium leaves files behind, a socket among them.
with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
    os.environ.update(TMPDIR=scratch, XDG_CONFIG_HOME=scratch, XDG_CACHE_HOME=scratch)
    main(*sys.argv[1:])
