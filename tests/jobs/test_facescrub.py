import hashlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facejob.jobs.common.vision.drawn_faces import draw_person
from facejob.jobs.facescrub.lists import find_lists, parse_row, read_lists
from facejob.jobs.facescrub.regression import Descent, cost, finite_difference, gradient
from facejob.jobs.inference.model import open_model
from facejob.jobs.inference.predicting import predict
from tests.rigs.processes import HttpServer

RANDOM = np.random.default_rng(0)


def test_the_gradient_agrees_with_finite_differences():
    x, y, theta = RANDOM.random((7, 20)), RANDOM.random((3, 20)), RANDOM.normal(size=(7, 3))
    measured = [finite_difference(theta, x, y, place, 1e-6) for place in np.ndindex(7, 3)]
    assert measured == pytest.approx(gradient(theta, x, y).ravel(), abs=1e-3)


@pytest.mark.parametrize("examples", [5, 40])
def test_the_summed_series_is_the_loop(examples):
    x, y, start = RANDOM.random((12, examples)), RANDOM.random((2, examples)), RANDOM.normal(size=(12, 2))
    np.testing.assert_allclose(
        Descent(x, y).path([1, 700], start=start), Descent(x, y, stepwise=True).path([1, 700], start=start), atol=1e-9
    )
    too_far = Descent(x, y).after(200, alpha=1.05 * Descent(x, y).largest_stable_alpha)
    assert cost(too_far, x, y) > 1000 * cost(np.zeros((12, 2)), x, y)


@given(st.text('a1,\t -"http:/', max_size=40))
def test_any_line_is_a_row_or_refused(line):
    with pytest.raises(ValueError):
        parse_row(line, "male", "here")


class Photos(HttpServer):
    def handle(self, request):
        self.asked.append(request.path)
        request.reply(200, self.files[request.path]) if request.path in self.files else request.reply(404)


def test_downloading_skips_and_counts_and_resumes(run, tmp_path, card_snippet):
    (tmp_path / "lists").mkdir()
    with Photos() as site:
        site.files, site.asked = {}, []
        for person, kind in enumerate(["actresses", "actors"]):
            draw_person(tmp_path / kind, person, images=8, margin=8)
            site.files |= {f"/{kind}/{path.name}": path.read_bytes() for path in sorted((tmp_path / kind).iterdir())}
            lines = [
                f"Person {person}\t1\t1\t{site.url}{path}\t8,8,56,56\t{hashlib.sha256(data).hexdigest()}"
                for path, data in site.files.items()
                if kind in path
            ]
            text = "\r\n".join(["name\timage_id\tface_id\turl\tbbox\tsha256", *lines, lines[0][:30]])
            (tmp_path / f"lists/facescrub_{kind}.txt").write_bytes(text.encode("utf-8-sig"))
        del site.files["/actors/0.png"]
        site.files["/actors/1.png"] = b"another file"
        settings = {"val_per_actor": 2, "test_per_actor": 1}
        metrics = run("facescrub", inputs={"data": tmp_path / "lists"}, **settings)
        site.asked.clear()
        assert run("facescrub", resume=True, **settings) == metrics
    assert sorted(site.asked) == ["/actors/0.png", "/actors/1.png"]
    assert [metrics[key] for key in ("dead_links", "hash_mismatches", "malformed_lines", "train_images")] == [
        1,
        1,
        2,
        8,
    ]
    draw_person(Path(), 1, images=1)
    [said] = predict(open_model(Path("model.safetensors")), [Path("0.png")], None, None)["predictions"]
    assert card_snippet()["recognise"]("0.png") == said["label"] == "Person 1"
    assert all(f"figures/{path.name}" in Path("report.md").read_text() for path in Path("figures").iterdir())


def test_the_real_lists_are_read(real_data):
    rows = read_lists(find_lists(real_data / "facescrub_lists")).rows
    assert {"Alec Baldwin": "male", "Angie Harmon": "female"}.items() <= {row.name: row.gender for row in rows}.items()


@pytest.mark.long
def test_accuracy_on_the_real_actors(run, real_data):
    runs = [run("facescrub", inputs={"data": real_data / "csc411_actors32"}, seed=seed) for seed in range(3)]
    assert np.mean([metrics["pair_val_accuracy"] for metrics in runs]) >= 0.9
    assert np.mean([metrics["six_way_val_accuracy"] for metrics in runs]) >= 0.75


@pytest.mark.parametrize(
    "saved", ['Jo Doe,1,7,http://a/b.jpg,"4,3,20,19",{}', "Jo Doe;1;7;http://a/b.jpg;4,3,20,19;{};"]
)
def test_a_list_saved_as_csv(saved):
    clean = "Jo Doe\t1\t7\thttp://a/b.jpg\t4,3,20,19\t{}"
    assert parse_row(saved.format("a" * 64), "male", "here") == parse_row(clean.format("a" * 64), "male", "here")
