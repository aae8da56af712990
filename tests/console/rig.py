"""A running `mountctl console`, and a real browser to use it with."""

import http.client
import os
import select
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.common.by import By

from tests.world import eventually, require

#: The one name that the browser can resolve. It leads to this machine.
FOREIGN_HOST = "elsewhere.test"


def saved(desk, path):
    """What the plain file holds, or on PostgreSQL the store. None if it is not there."""
    if desk.store.settings.engine != "local":
        content = desk.tree().get(path)
        return content and content.decode()
    plain = desk.world.plain(path)
    return plain.read_bytes().decode() if plain.exists() else None


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str


class Console:
    def __init__(self, store_folder, *options, env=None, command=(sys.executable, "-P", "-m", "mountctl")):
        self._log = store_folder.with_name("console.log")
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, "--store", store_folder, "console", *(options or ["--no-browser"])],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                env={**os.environ, **(env or {})},
                text=True,
            )
        is_ready = select.select([self.process.stdout], [], [], 60)[0]
        self.address = self.process.stdout.readline().strip() if is_ready else ""
        if not self.address:
            self.stop()
            raise AssertionError(f"the console did not start: {self._log.read_text()}")
        self.host = urlsplit(self.address).netloc
        self.origin = f"http://{self.host}"
        self.secret = self.address.partition("#secret=")[2]
        self.session = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        assert "Traceback" not in self._log.read_text(), self._log.read_text()

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(30)
        finally:
            self.process.kill()
            self.process.stdout.close()

    def request(self, method, path, body=None, **headers):
        """With exactly these headers, as any program on the machine could send."""
        connection = http.client.HTTPConnection(self.host, timeout=120)
        try:
            connection.request(method, path, body, {k.replace("_", "-"): v for k, v in headers.items()})
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read().decode(errors="replace"))
        finally:
            connection.close()

    def sign_in(self):
        answer = self.request("POST", "/session", Origin=self.origin, Authorization=f"Bearer {self.secret}")
        assert answer.status == 200
        self.session = answer.text
        return self

    def get(self, page, /, **fields):
        query = f"?{urlencode(fields, errors='surrogateescape')}" if fields else ""
        return self.request("GET", page + query, Authorization=f"Bearer {self.session}")

    def post(self, action, /, **fields):
        body = urlencode(fields, errors="surrogateescape")
        return self.request("POST", action, body, Origin=self.origin, Authorization=f"Bearer {self.session}")


class OtherSite(ThreadingHTTPServer):
    """An empty page on another port of this machine, which notes all that it is sent."""

    def __init__(self):
        self.requests = requests = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                requests.append(f"{self.requestline}\n{self.headers}")
                self.send_response(200)
                self.send_header("Content-Type", "text/html")
                self.end_headers()
                self.wfile.write(b"<!doctype html><main><p>Another site</p></main>")

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Browser:
    """Each method waits, as a person would, for what it needs to be on the page."""

    def __init__(self, profile):
        chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
        require(chromium and driver, "chromium and chromium-driver are not installed")
        options = webdriver.ChromeOptions()
        options.binary_location = chromium
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        for flag in (
            *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server"),
            *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
            f"--host-resolver-rules=MAP {FOREIGN_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            f"--user-data-dir={profile}",
            "--window-size=1280,900",
            *(["--no-sandbox"] if os.geteuid() == 0 else []),
        ):
            options.add_argument(flag)
        self.driver = webdriver.Chrome(options, webdriver.ChromeService(driver))

    def open(self, address):
        self.driver.get("about:blank")
        self.driver.get(address)
        self.find("main > :not(noscript)")

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(each => each.innerText.trim())"
        return self.run(script, selector)

    def find(self, selector, text=""):
        """The first that is shown and has the text, once the page is at rest."""
        script = """
            if (document.querySelector("main[aria-busy]")) return null;
            const shown = [...document.querySelectorAll(arguments[0])].filter(each => each.checkVisibility());
            return shown.find(each => (each.innerText ?? each.textContent).includes(arguments[1]));"""
        return self.until(lambda: self.run(script, selector, text), f"{selector} with {text!r}")

    def until(self, condition, what="that"):
        try:
            return eventually(condition, 30)
        except AssertionError:
            raise AssertionError(f"the page never showed {what}:\n{self.texts('body')[0]}") from None

    def click(self, selector, text=""):
        def attempt():
            element = self.find(selector, text)
            try:
                self.run("arguments[0].scrollIntoView({block: 'center'})", element)
                element.click()
            except StaleElementReferenceException:
                return False
            return True

        self.until(attempt)

    def press(self, *keys):
        for key in keys:
            self.find("main")
            webdriver.ActionChains(self.driver).send_keys(key).perform()

    def double_click(self, selector, text=""):
        webdriver.ActionChains(self.driver, duration=0).double_click(self.find(selector, text)).perform()

    def fill(self, **fields):
        for name, text in fields.items():
            self.find("dialog form")
            field = self.driver.find_element(By.CSS_SELECTOR, f"dialog [name={name}]")
            field.clear()
            field.send_keys(text)

    def complaints(self):
        """Script errors and breaches of the content security policy, since this was last asked."""
        logged = self.driver.get_log("browser")
        return [each["message"] for each in logged if each["source"] != "network" and each["level"] != "INFO"]
