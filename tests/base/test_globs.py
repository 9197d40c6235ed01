import fnmatch

from hypothesis import given
from hypothesis import strategies as st

from facejob.base.globs import Globs

names = st.text("ab.*?[]!-\\ \n", min_size=1, max_size=6).filter(lambda name: name.strip("."))


@given(names, names)
def test_a_glob_matches_itself_and_its_contents_and_never_crashes(glob, other):
    assert glob in Globs([glob]) and f"{glob}/{other}" in Globs([glob]) and f"x/{glob}" in Globs([glob], anywhere=True)


@given(
    st.text("ab*?", min_size=1, max_size=5).filter(lambda glob: "**" not in glob), st.text("ab", min_size=1, max_size=5)
)
def test_globs_agree_with_fnmatch_within_a_folder(glob, name):
    assert (name in Globs([glob])) == fnmatch.fnmatchcase(name, glob)


def test_globs_start_at_the_top():
    assert "out/a.pt" not in Globs(["*.pt"]) and "a.pt" in Globs(["**/*.pt"]) and "x/y/a.pt" in Globs(["**/*.pt"])
    assert "e3" in Globs(["e[0-9]"]) and "e3" not in Globs(["e[!0-9]"])
