import re
from pathlib import Path

import facejob

SOURCE = Path(facejob.__file__).parent


def test_the_architecture_page_has_every_package():
    page = (Path(__file__).parents[1] / "docs/architecture.md").read_text()
    documented, parents = set(), []
    for indent, name in re.findall(r"^((?:  )+)(\w+)/ ", page.partition("\nfacejob/\n")[2], re.MULTILINE):
        parents[len(indent) // 2 - 1 :] = [name]
        documented.add("/".join(parents))
    packages = {path.parent.relative_to(SOURCE).as_posix() for path in SOURCE.glob("*/**/__init__.py")}
    assert documented == {name for name in packages if not name.startswith(("providers/", "jobs/"))}
