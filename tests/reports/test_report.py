"""The report, in real Chromium."""

import html
import json
import re
import subprocess

import pytest

from tests.rigs.processes import program

HOSTILE = "<img src=x onerror=document.title='hacked'></td></table><script>document.title='hacked'</script>"
# The report runs no script, so a page around it does the looking.
INSPECTOR = """<iframe src="report.html" width="1200" height="900" onload="
const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
document.body.textContent = JSON.stringify({
    title: page.title, text: page.body.innerText, scripts: all('script, [onerror]').length,
    lines: all('polyline').map(line => line.getBBox().width), images: all('img').map(image => image.naturalWidth),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    requests: this.contentWindow.performance.getEntriesByType('resource').length,
})"></iframe>"""


@pytest.fixture
def report(user):
    user.script(f"""
        n = json.loads(os.environ["FACEJOB_PARAMS"])["n"]
        rows = [{{"step": step, "loss": n / (step + 1), {HOSTILE!r}: 1}} for step in range(5000)]
        write("metrics.jsonl", "\\n".join(map(json.dumps, rows)).encode()[:-5])
        json.dump({{"accuracy": n / 2, "note": {HOSTILE!r}}}, open("metrics.json", "w"))
        write("<b>.svg", b'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9">'
            b'<script>top.document.title="hacked"</script></svg>')
    """)
    sweep = user.json(
        "sweep", "train.py", "--grid", "n=1,2", "-p", f"tag={HOSTILE}", "--gate", "accuracy>0.9", expect=5
    )
    user("report", sweep["sweep_id"], "--out", user.folder / "report.html")
    return sweep["runs"]


def test_the_page_is_self_contained_and_small(user, report):
    page = (user.folder / "report.html").read_text()
    assert not re.search(r'(src|href)="(?!data:|#)', page) and len(page) < 100_000
    assert all(file["sha256"] in page for run in report for file in run["artifacts"])


@pytest.mark.long
def test_in_chromium(user, report):
    (user.folder / "inspect.html").write_text(INSPECTOR)
    flags = "--headless --no-sandbox --disable-gpu --allow-file-access-from-files --disable-background-networking"
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    command = [program("chromium"), *flags.split(), offline, f"--user-data-dir={user.folder}/browser", "--dump-dom"]
    dom = subprocess.run(
        [*command, f"file://{user.folder}/inspect.html"], capture_output=True, text=True, timeout=100
    ).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert (seen["title"], seen["scripts"], seen["requests"], seen["overflow"]) == ("facejob report", 0, 0, 0)
    assert len(seen["lines"]) == 4 and min(seen["lines"]) > 300 and seen["images"] == [9, 9]
    assert all(text in seen["text"] for text in (HOSTILE, "passed accuracy>0.9", "missed accuracy>0.9", "<b>.svg"))
