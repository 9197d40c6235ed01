"""The page in real Chromium, on real runs."""

import pytest

from tests.rigs.browser import chromium

pytestmark = pytest.mark.slow
HOSTILE = "<img src=x onerror=document.title='hacked'><script>document.title='hacked'</script>"
SCRIPT = f"""
    n, log = int(sys.argv[1]), open("metrics.jsonl", "w", buffering=1)
    def train(steps):
        for step in steps:
            print(json.dumps({{"step": step, "loss": n / (step + 1), {HOSTILE!r}: step % 2}}), file=log)
    train(range(100))
    print({HOSTILE!r}, "\\n10%\\r\\x1b[32m100%", flush=True)
    write("<b>.svg", b'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9">'
        b'<script>document.title="hacked"</script></svg>')
    write("page.html", {HOSTILE!r}.encode())
    if n == 3:
        wait_for("more"); train(range(100, 5000)); print("second half", flush=True); wait_for("never")
"""


@pytest.fixture
def page(user):
    url = user.start("ui").stdout.readline().decode().strip()
    with chromium() as browser:
        page, faults = browser.new_page(), []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(url.partition("?")[0]) or faults.append(request.url))
        page.goto(url)
        yield page
        assert not faults and "hacked" not in page.title() and not page.locator("main script, [onerror]").count()


def tab(page, name):
    page.get_by_role("tab", name=name).click()


def test_finding_and_comparing_runs(user, page):
    page.get_by_text("There are no runs yet").wait_for()
    user.script(SCRIPT)
    first = user.json("run", "train.py", "--name", "first", "--note", HOSTILE, "-p", "n=1", "--", "{n}")["run_id"]
    user.script(f"{SCRIPT}    # {HOSTILE}")
    user("run", "train.py", "--name", "second", "-p", "n=2", "--", "{n}")
    loss = page.locator("figure", has=page.get_by_title("loss", exact=True))
    loss.locator(".curve").nth(1).wait_for()
    assert HOSTILE in page.locator("figcaption b").all_inner_texts()

    page.get_by_role("button", name="loss", exact=True).click()
    page.locator(f"tbody tr:first-child[data-run='{first}']").wait_for()
    page.get_by_label("Smoothing").fill("0.9")
    loss.locator(".raw").nth(1).wait_for()
    frame = loss.locator(".plot").bounding_box()
    page.mouse.move(frame["x"] + frame["width"] * 0.5, frame["y"] + 50)
    assert "second" in page.locator(".tip").inner_text()
    page.mouse.down()
    page.mouse.move(frame["x"] + frame["width"] * 0.6, frame["y"] + 50)
    with page.expect_response(lambda response: "low=" in response.url):
        page.mouse.up()
    steps = [float(text) for text in loss.locator("text[text-anchor=middle]").all_text_contents()]
    assert 35 < min(steps) < max(steps) < 65

    tab(page, "Parameters")
    page.locator(".dot").nth(1).wait_for()
    tab(page, "Differences")
    page.locator(".diff .added", has_text=HOSTILE).wait_for()
    page.get_by_role("searchbox").fill("loss<0.015")
    page.get_by_text("1 of 2 runs").wait_for()

    page.get_by_role("link", name="first").click()
    page.locator("p", has_text=HOSTILE).wait_for()
    tab(page, "Files")
    page.get_by_role("button", name="page.html").click()
    assert page.locator("pre.text").inner_text() == HOSTILE
    with page.expect_popup() as opened:
        page.get_by_role("img", name="<b>.svg").click()
    opened.value.wait_for_load_state()
    assert opened.value.title() != "hacked" and page.locator(".gallery img").evaluate("i => i.naturalWidth") == 9


@pytest.mark.long
def test_following_and_cancelling_a_live_run(user, page):
    user.script(SCRIPT)
    run = user.json("run", "train.py", "--detach", "--", "3")["run_id"]
    page.get_by_role("link", name="Hosts and money").click()
    page.locator("tr", has=page.locator("[data-status=busy]")).get_by_role("link", name=run).click()
    page.locator(".curve").first.wait_for()
    user.tell("more")
    page.locator(".plot text", has_text="4,000").first.wait_for()
    tab(page, "Log")
    page.locator(".log", has_text="second half").wait_for()
    assert page.locator(".log").inner_text() == f"{HOSTILE} \n100%\nsecond half\n"
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel run").click()
    page.locator("[data-status=cancelled]").wait_for()
    assert user.json("runs", "wait", run, expect=1)["teardown"] == "confirmed"
