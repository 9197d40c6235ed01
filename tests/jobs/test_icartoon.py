import itertools
import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from facejob.jobs.common.card import write_card
from facejob.jobs.common.device import Compute
from facejob.jobs.common.networks.iresnet import IResNet, load_strictly
from facejob.jobs.common.training.checkpoint import read_weights
from facejob.jobs.common.vision.drawn_faces import draw_person
from facejob.jobs.definition import JobError
from facejob.jobs.icartoon import layouts
from facejob.jobs.icartoon.backbone import Backbone, Setup
from facejob.jobs.icartoon.card import model_card
from facejob.jobs.icartoon.dinov2 import DinoV2
from facejob.jobs.icartoon.faces import padded
from facejob.jobs.icartoon.layouts import Face
from facejob.jobs.icartoon.objectives import Triplets
from facejob.jobs.icartoon.onnx_import import read_onnx
from facejob.jobs.icartoon.params import Params
from facejob.jobs.icartoon.results import Row, write_tables
from facejob.jobs.icartoon.schedule import Schedule
from facejob.jobs.icartoon.scoring import mean_reciprocal_rank, rank1
from facejob.jobs.icartoon.sizes import SIZES, Size
from facejob.jobs.icartoon.splits import split_tracks
from facejob.jobs.icartoon.synthetic import draw_inputs
from facejob.jobs.inference.model import open_model


def at_angles(*pairs):
    vectors = [[math.cos(math.radians(angle)), math.sin(math.radians(angle))] for angle, _ in pairs]
    return torch.tensor(vectors, dtype=torch.float64), [Face(Path(), identity) for _, identity in pairs]


def test_hand_worked_scores():
    # From 0, the match at 20 ties with the distractor at -20 and loses. From 100 and 110, b's faces find each other.
    embeddings, faces = at_angles((0, "a"), (20, "a"), (-20, None), (100, "b"), (110, "b"), (104, "c"))
    assert rank1(embeddings, faces, only_distractors=True, by_group=False)[:2] == (3, 4)
    film = rank1(embeddings, faces, only_distractors=False, by_group=True)
    assert film == (1, 4, None)
    assert mean_reciprocal_rank(embeddings, faces) == (1 / 2 + 1 + 1 / 2 + 1 / 2) / 4


@given(
    st.lists(st.tuples(st.integers(0, 11), st.sampled_from(["a", "b", "c", None]), st.sampled_from("xy")), max_size=14)
)
def test_scores_equal_a_naive_loop_with_ties(rows):
    rows = [(0, "a", "x"), (1, "a", "x"), *rows]
    embeddings, _ = at_angles(*((30 * step, None) for step, *_ in rows))
    faces = [Face(Path(), identity, None, group) for _, identity, group in rows]

    def distance(one, other):
        return min((one[0] - other[0]) % 12, (other[0] - one[0]) % 12)

    def rivals(probe, only_distractors=False):
        return [r for r in rows if r[2] == probe[2] and r[1] != probe[1] and not (only_distractors and r[1])]

    trials = [(p, m) for p, m in itertools.permutations(rows, 2) if p[1] and p[1:] == m[1:]]
    for only in True, False:
        correct = sum(all(distance(p, m) < distance(p, rival) for rival in rivals(p, only)) for p, m in trials)
        assert rank1(embeddings, faces, only_distractors=only, by_group=not only)[:2] == (correct, len(trials))
    by_identity = {}
    for p, m in trials:
        by_identity.setdefault(p[1:], []).append(1 / (1 + sum(distance(p, r) <= distance(p, m) for r in rivals(p))))
    assert mean_reciprocal_rank(embeddings, faces) == pytest.approx(np.mean(list(map(np.mean, by_identity.values()))))


def test_padding():
    assert padded((100, 100, 200, 200), 0.25, (500, 500)) == (75, 75, 225, 225)
    assert padded((10, 10, 110, 110), 0.25, (120, 500)) == (0, 0, 120, 135)


def test_triplets_stay_in_their_scene_and_dev_tracks_leave_training(tmp_path):
    train, dev = split_tracks(layouts.read_tracks(draw_inputs(tmp_path)["tracks"]), 42, 0.3)
    assert len(dev) == 2 * 3 * 2 and not {face.identity for face in train} & {face.identity for face in dev}
    for anchor, positive, negative in (
        [train[row] for row in rows] for rows in Triplets(train, 300, 0.3).draw(np.random.default_rng(0))
    ):
        assert anchor.group == positive.group == negative.group
        assert anchor.identity == positive.identity != negative.identity and anchor.path != positive.path


def export_folded(path, network):
    """A graph like w600k_r50.onnx, built by hand: convolutions with bias and numbered names."""
    from onnx import TensorProto, helper, numpy_helper, save

    nodes, tensors, random = [], [], np.random.default_rng(0)

    def node(kind, sources, *arrays, **settings):
        for array in arrays:
            tensors.append(numpy_helper.from_array(array.astype(np.float32), str(685 + len(tensors))))
            sources = [*sources, tensors[-1].name]
        nodes.append(helper.make_node(kind, sources, [f"x{len(nodes)}"], **settings))
        return nodes[-1].output[0]

    def conv(x, before, after, kernel, stride):
        weight = random.normal(0, 0.6 / kernel / before**0.5, (after, before, kernel, kernel))
        return node("Conv", [x], weight, random.normal(0, 0.1, after), strides=[stride] * 2, pads=[kernel // 2] * 4)

    def norm(x, width):
        return node("BatchNormalization", [x], *random.uniform(0.5, 1, (4, width)), epsilon=2e-5)

    def prelu(x, width):
        return node("PRelu", [x], random.uniform(0, 0.4, (width, 1, 1)))

    before = network.conv1.out_channels
    x = prelu(conv("input", 3, before, 3, 1), before)
    for layer in map(network.get_submodule, network.layer_names):
        for index, block in enumerate(layer):
            width = block.conv1.out_channels
            inner = conv(prelu(conv(norm(x, before), before, width, 3, 1), width), width, width, 3, 1 if index else 2)
            x, before = node("Add", [inner, x if index else conv(x, before, width, 1, 2)]), width
    flat = node("Flatten", [norm(x, before)])
    x = norm(
        node("Gemm", [flat], random.normal(0, 0.01, network.fc.weight.shape), random.normal(size=512), transB=1), 512
    )
    shapes = {"input": [None, 3, 112, 112], x: None}
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name, shape in shapes.items()]
    model = helper.make_model(
        helper.make_graph(nodes, "r50", *ends, tensors), opset_imports=[helper.make_opsetid("", 11)], ir_version=7
    )
    save(model, path)
    return [item.op_type for item in nodes]


@pytest.mark.parametrize("width", [8, pytest.param(64, marks=pytest.mark.long)])
def test_the_onnx_import_matches_onnxruntime(tmp_path, width):
    import onnxruntime

    network, path = IResNet(width=width, folded=True).eval(), tmp_path / "r50.onnx"
    kinds = export_folded(path, network)
    assert [kinds.count(kind) for kind in ("Conv", "PRelu", "BatchNormalization")] == [53, 25, 26]
    load_strictly(network, read_onnx(path, network), path.name)
    images = torch.rand(2, 3, 112, 112) * 2 - 1
    [expected] = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(
        None, {"input": images.numpy()}
    )
    torch.testing.assert_close(network(images), torch.from_numpy(expected), rtol=1e-3, atol=1e-3)
    with pytest.raises(JobError, match="layers where buffalo_l has"):
        read_onnx(path, IResNet((1, 1, 1, 1), width=8, folded=True))


@pytest.mark.parametrize("gated", [False, True])
def test_dinov2_equals_timms(gated):
    import timm

    name = f"vit_{'giant' if gated else 'small'}_patch14_dinov2"
    theirs = timm.create_model(name, img_size=42, depth=2, embed_dim=192, num_heads=3, init_values=0.5).eval()
    ours = DinoV2(Size("", 192, 2, theirs.blocks[0].mlp.fc2.in_features, gated), 42)
    load_strictly(ours, ours.adapt(theirs.state_dict()), "timm")
    images = torch.randn(2, 3, 42, 42)
    torch.testing.assert_close(ours(images), theirs(images), atol=1e-4, rtol=1e-4)


@pytest.mark.long
def test_variants_chained_through_runs_equal_one_run(run, card_snippet):
    together = run("icartoon", "smoke")
    whole = Path.cwd()
    draw_person(Path(), 0, images=1)
    outputs, _ = open_model(Path("identity_tracks_train/backbone_best.safetensors"))([Path("0.png")])
    torch.testing.assert_close(card_snippet()["embed"]("0.png"), outputs[0] / outputs.norm(), atol=1e-4, rtol=0)
    run("icartoon", "smoke", variants="fine-tuned", padding=0.25)
    chained = run("icartoon", "smoke", inputs={"init": Path.cwd()}, variants="identity+tracks")
    assert chained["rank1"] == together["identity_tracks_rank1"]
    weights = "identity_tracks/backbone_last.safetensors"
    torch.testing.assert_close(load_file(weights), load_file(whole / weights), rtol=0, atol=0)
    [row] = [line for line in Path("table_film.tex").read_text().splitlines() if "tiny" in line]
    assert [cell == "--" for cell in row.split(" & ")[2:6]] == [True, False, True, False] and r"25\%" in row
    with pytest.raises(JobError, match="are of tiny"):
        run("icartoon", "smoke", inputs={"init": whole}, variants="identity+tracks", model="vits14")
    with pytest.raises(JobError, match="are among those that the weights are trained"):
        run("icartoon", "smoke", inputs={"init": whole}, variants="fine-tuned", train=False, seed=1)


@pytest.mark.long
def test_a_stopped_run_resumes_bit_for_bit(run, sigterm_at):
    run("icartoon", "smoke", variants="fine-tuned")
    weights = "fine_tuned/backbone_last.safetensors"
    unbroken = load_file(weights)
    sigterm_at(torch.Tensor, "backward", 5)
    with pytest.raises(SystemExit):
        run("icartoon", "smoke", variants="fine-tuned")
    run("icartoon", "smoke", variants="fine-tuned", resume=True)
    torch.testing.assert_close(load_file(weights), unbroken, rtol=0, atol=0)


@pytest.mark.long
def test_the_original_layout_as_people_have_it(run, tmp_path):
    root = tmp_path / "set"
    train, test = (root / f"personai_icartoonface_rec{part}/icartoonface_rec{part}" for part in ("train", "test"))
    for person in range(6):
        draw_person(train / f"id_{person}", person, images=5, margin=10)
    boxes = [f"id_{person}/{number}.png\t10 10 58 58" for person in range(6) for number in range(4)]
    train.with_name("icartoonface_rectrain_det.txt").write_text("\n".join(boxes) + "\n")
    lines = []
    for person in range(10, 15):
        draw_person(test, person, images=3, margin=10)
        for number in range(3):
            (test / f"{number}.png").rename(test / f"t{person}_{number}.png")
            lines.append(f"t{person}_{number}.png 10 10 58 58 {person if person < 13 else -1}")
    info = root / "icartoonface_rectest_info.txt"
    info.write_text("\n".join([*lines, "t10_0.png t10_1.png", ""]))
    settings = {"model": "tiny", "epochs": 1, "batch_size": 8, "inputs": {"data": root}}
    clean = run("icartoon", **settings)
    assert (clean["test_set"], clean["trials"]) == ("icartoonface", 18)
    info.write_bytes("\r\n".join([*lines, "t99_0.png 10 1"]).encode("utf-8-sig"))
    (train / "id_0/0.png").rename(train / "id_0/0.PNG")
    (train / ".DS_Store").write_text("x")
    (train / "id_1/9.jpg").write_text("broken")
    messy = run("icartoon", **settings)
    assert (messy["rank1"], messy["fine_tuned_best_dev_mrr"]) == (clean["rank1"], clean["fine_tuned_best_dev_mrr"])
    assert messy["unreadable_images"] == 1 and "9.jpg" in Path("unreadable_images.csv").read_text()


def test_too_few_identities(run, tmp_path):
    for person in range(4):
        draw_person(tmp_path / f"few/{person}", person, images=2)
    with pytest.raises(JobError, match="at least 6 identities"):
        run("icartoon", inputs={"data": tmp_path / "few"}, model="tiny")


@pytest.fixture
def boxed(tmp_path):
    for name in "Hatsune Miku/1.jpg", "Hatsune Miku/2.jpg", "b/1.jpg":
        (tmp_path / "icartoonface_rectrain" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "icartoonface_rectrain" / name).touch()

    def read(text):
        (tmp_path / "icartoonface_rectrain_det.txt").write_bytes(text.encode())
        return [face.box for faces in layouts.read_identities(tmp_path).values() for face in faces]

    return read


BOXES = "Hatsune Miku/1.jpg\t1 2 30 40\nHatsune Miku/2.jpg\t5 6 70 80\nb/1.jpg\t0 0 9 9\n"


@pytest.mark.parametrize(
    "text",
    [
        BOXES.rstrip(),
        "\ufeffimage,x1,y1,x2,y2\r\n" + re.sub(r"\t|(?<=\d) ", ",", BOXES).replace("\n", ",,\r\n"),
        re.sub(r"(.*)\t", r'"./icartoonface_rectrain/\1";', BOXES).replace("/", "\\").replace(" 9\n", " 9.0\n"),
    ],
)
def test_boxes_as_people_save_them(boxed, text):
    assert boxed(text) == [(1, 2, 30, 40), (5, 6, 70, 80), (0, 0, 9, 9)]


@pytest.mark.parametrize(
    ("text", "said"),
    [("", "no box for 3 of 3"), (BOXES.replace("Hatsune", "x"), "no box for 2"), (BOXES.replace(" 80", ""), "line 2")],
)
def test_boxes_are_never_dropped_silently(boxed, text, said):
    with pytest.raises(JobError, match=said):
        boxed(text)


def test_a_movie_list_from_a_spreadsheet(tmp_path):
    (tmp_path / "movies").write_text('ID,title\n7,"Up, Up"\n tt01 ,x\n,\n')
    assert layouts.read_allowed_movies(tmp_path / "movies") == {layouts.movie_key(name) for name in ("007", "tt01")}
    for text in "Our films\ntitle;id\nUp;7\n", "007\tUp\n":
        (tmp_path / "movies").write_text(text)
        assert layouts.read_allowed_movies(tmp_path / "movies") == {"7"}


def test_dev_passes_are_a_tenth_of_the_arithmetic():
    study = Schedule.of(Params(), steps=164_000, images_a_step=64, dev_images=39_000)
    assert 39_000 / (39_000 + 3 * 64 * study.eval_every) == pytest.approx(0.1, abs=1e-3) and study.patience == 5
    assert Schedule.of(Params(), 164_000, 64, 100) == Schedule(164_000, 500, 300, 20)


def test_when_the_starting_weights_win_the_trained_ones_stay_and_the_card_says_so(run, monkeypatch):
    scores = iter([0.9, 0.5, 0.7, 0.6])
    monkeypatch.setattr("facejob.jobs.icartoon.training.mean_reciprocal_rank", lambda *_: next(scores))
    metrics = run("icartoon", "smoke", variants="baseline,fine-tuned", epochs=1, batch_size=24, eval_every=1)
    steps = [read_weights(f"fine_tuned/backbone_{name}.safetensors")[1]["step"] for name in ("best", "trained")]
    assert steps == ["0", "2"] and metrics["rank1"] == metrics["baseline_rank1"]
    assert "the starting weights, unchanged" in (card := Path("README.md").read_text()) and "95% interval" in card
    assert "starting weights kept" in Path("results.md").read_text()


def test_unlike_rows_stay_apart(job_folder):
    job_folder()
    row = {"model": "tiny", "padding": 0, "dataset": "film", "total": 100, "interval": None, "sample": False}
    row |= {"variant": "fine-tuned", "images_per_second": 1, "timestamp": "", "seed": 0, "data": "aa"}
    changes = [{"variant": "baseline"}, {}, {"seed": 1}, {"data": "bb"}, {"settings": {"lr": 0.1}}]
    write_tables([Row(**row | change, correct=10 + number) for number, change in enumerate(changes)])
    cells = [line.split(" & ") for line in Path("table_film.tex").read_text().splitlines() if "tiny" in line]
    assert [(line[0], line[2], line[3], line[7]) for line in cells] == [
        ("tiny", "10.00", "11.00", "0"),
        ("tiny", "--", "13.00", "0"),
        ("tiny", "10.00", "12.00", "1"),
        ("tiny, lr=0.1", "10.00", "14.00", "0"),
    ]


@pytest.mark.long
def test_transformers_dinov2_is_timms_and_the_cards_lines_load_it(tmp_path, monkeypatch, card_snippet):
    from huggingface_hub import hf_hub_download

    try:
        files = [
            hf_hub_download(name, "model.safetensors") for name in (SIZES["vits14"].repository, "facebook/dinov2-small")
        ]
    except Exception as error:
        pytest.skip(f"the Hub is out of reach: {type(error).__name__}")
    setup = Setup("vits14", 0, 56)
    backbones = [Backbone(setup, Compute(torch.device("cpu"))) for _ in files]
    for backbone, file in zip(backbones, files, strict=True):
        backbone.load_pretrained({"dinov2": Path(file).parent})
    torch.testing.assert_close(*(backbone.network.state_dict() for backbone in backbones), rtol=0, atol=0)
    monkeypatch.chdir(tmp_path)
    backbone.save(Path("fine_tuned/backbone_best.safetensors"), "fine-tuned", 1)
    write_card(model_card(Params(), setup, {"fine_tuned_best_step": 1}))
    draw_person(Path(), 0, images=1)
    outputs, _ = open_model(Path("fine_tuned/backbone_best.safetensors"))([Path("0.png")])
    torch.testing.assert_close(card_snippet()["embed"]("0.png"), outputs[0] / outputs.norm(), atol=1e-4, rtol=0)


def test_a_point_between_thousands_is_not_a_fraction(tmp_path):
    (tmp_path / "icartoonface_rectrain").mkdir()
    (tmp_path / "icartoonface_rectrain_det.txt").write_text("a/1.jpg 11 20 1.101 190\n")
    with pytest.raises(JobError, match="thousands"):
        layouts.read_identities(tmp_path)
