"""Telling finished saves from unfinished ones, on a clock of our own."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from facejob.agent.file_kinds import place_of
from facejob.agent.outputs.saves import Saves
from facejob.agent.outputs.versions import Verdict, Version


class Job:
    """A story is words: `NAME` writes a file, `!NAME` tears it, `-NAME` deletes it, and a number waits."""

    def __init__(self, declared=()):
        self.saves, self.now, self.files, self.counts, self.point, self.points = Saves(declared), 1000, {}, {}, {}, []

    def tell(self, story):
        for word in story.split():
            if word.replace(".", "").isdigit():
                self.look()
                self.now += float(word)
                self.look()
            elif word[0] == "-":
                self.now += 0.01
                self.saves.delete(self.files.pop(word[1:]), self.now, moved=False)
            else:
                self.write(word.lstrip("!"), Verdict.TORN if word[0] == "!" else Verdict.WHOLE)
        self.look()
        return self

    def write(self, name, verdict=Verdict.WHOLE, writes=1):
        self.now += 0.01
        self.counts[name] = self.counts.get(name, 0) + writes
        version = Version.of(name, name, self.counts[name], 0, self.now)
        if name in self.files:
            self.saves.replace(self.files[name])
        self.files[name] = version
        self.saves.begin(version)
        version.verdict = verdict
        self.saves.close(version, writes)

    def look(self):
        if finished := self.saves.judge(self.now):
            self.point = self.point | {version.name: version.size for version in finished}
            self.points.append(self.point)

    def __str__(self):
        return " ".join(name + f"@{count}" * (count > 1) for name, count in sorted(self.point.items()))


TRAINER = "model.safetensors training_args.bin optimizer.pt rng_state.pth"


def within(folder, names):
    return " ".join(f"{folder}/{name}" for name in names.split())


@pytest.mark.parametrize(
    ("story", "point"),
    [
        ("m.pt o.pt 9 m.pt 9", "m.pt o.pt"),
        ("m.pt o.pt 9 m.pt 9 o.pt", "m.pt@2 o.pt@2"),
        ("m.pt 4 o.pt 2 m.pt 4 o.pt 2 m.pt 4", "m.pt@2 o.pt@2"),
        ("m.pt 2 o.pt 0.2 m.pt 9", "m.pt o.pt"),
        ("m.pt 2 o.pt m.pt 2 o.pt m.pt 2 o.pt 5", "m.pt@3 o.pt@2"),
        ("m.pt o.pt 9 o.pt 5", "m.pt o.pt"),
        ("m.pt o.pt 9 m.pt !o.pt 100", "m.pt o.pt"),
        ("m.pt o.pt 9 m.pt !o.pt 9 m.pt 5", "m.pt o.pt"),
        ("m.pt o.pt 9 !m.pt o.pt 9 m.pt 5", "m.pt o.pt"),
        ("m.pt o.pt 9 !m.pt o.pt 9 m.pt o.pt", "m.pt@3 o.pt@3"),
        ("m.pt 30 o.pt m.pt 30 o.pt m.pt 30 o.pt 5", "m.pt@3 o.pt@2"),
        ("m.pt o.pt 9 m.pt 30 o.pt m.pt 30 o.pt m.pt 30", "m.pt@3 o.pt@3"),
        ("last.pt best.pt 9 last.pt", "best.pt last.pt@2"),
        ("last.pt top.pt 9 last.pt 59", "last.pt top.pt"),
        ("last.pt top.pt 9 last.pt 61", "last.pt@2 top.pt"),
        ("last.pt top.pt 9 last.pt 9 !last.pt", "last.pt@2 top.pt"),
        ("m.pt a.png x.log 9 m.pt", "a.png m.pt@2 x.log"),
        ("m.pt o.pt 2 t.json 2 t.json 2 m.pt 1 t.json 1 t.json 1 t.json 1 t.json 1", "m.pt o.pt t.json@6"),
        ("m_1.pt o_1.pt 9 m_2.pt 9", "m_1.pt o_1.pt"),
        ("s-1-0.pt s-1-1.pt 9 s-2-0.pt 9", "s-1-0.pt s-1-1.pt"),
        ("0.pt 1.pt 2.pt 9 0.pt 1.pt 2.pt 9 0.pt 1.pt 9", "0.pt@2 1.pt@2 2.pt@2"),
        ("step-1/m.pt 70 step-1/o.pt 200 step-2/m.pt 9", "step-1/m.pt step-1/o.pt"),
        ("step-1/m.pt step-1/o.pt 9 step-2/config.json step-2/x.png step-2/m.pt 9", "step-1/m.pt step-1/o.pt"),
        ("v1/m.pt v1/o.pt 9 v2/m.pt 9", "v1/m.pt v1/o.pt"),
        ("gpt2/10/m.pt gpt2/10/o.pt 9 gpt2/20/m.pt 9", "gpt2/10/m.pt gpt2/10/o.pt"),
        ("it1/m.pt it1/o.pt 9 -it1/m.pt -it1/o.pt it2/m.pt 9", "it1/m.pt it1/o.pt"),
        ("it1/m.pt it1/o.pt 9 it2/m.pt -it1/m.pt -it1/o.pt 2", "it1/m.pt it1/o.pt it2/m.pt"),
        ("it1/m.pt latest 9 it2/m.pt 9", "it1/m.pt latest"),
        ("latest it1/m.pt 9 latest 9", "it1/m.pt latest"),
        ("m.pt 0.5 !o.pt 9", ""),
        ("m.pt.tmp 9", ""),
        ("step-1.tmp/m.pt 9", ""),
        (f"{within('checkpoint-5', TRAINER)} 100", ""),
        ("checkpoint-5/config.json checkpoint-5/model.safetensors 9", ""),
        ("checkpoint-5/model.safetensors 61", "checkpoint-5/model.safetensors"),
        ("checkpoint_0/model.safetensors checkpoint_0/optimizer.bin 9", ""),
        ("final/model.safetensors final/training_args.bin 2", "final/model.safetensors final/training_args.bin"),
        ("d/__0_0.distcp 100", ""),
        ("d/__0_0.distcp d/.metadata 9 d/__0_0.distcp 100", "d/.metadata d/__0_0.distcp"),
    ],
)
def test_what_is_finished(story, point):
    assert str(Job().tell(story)) == point


def test_the_trainers_marker_finishes_its_save():
    assert len(Job().tell(f"{within('checkpoint-5', TRAINER)} 100 checkpoint-5/trainer_state.json 2").point) == 5


def test_declared_files_belong_together_however_far_apart():
    job = Job(["weights", "optimizer"])
    assert str(job.tell("weights 100")) == ""
    assert str(job.tell("optimizer 300 weights 100")) == "optimizer weights"
    assert str(job.tell("optimizer")) == "optimizer@2 weights@2"


def test_a_write_that_was_too_quick_to_be_seen_pairs_no_two_steps():
    job = Job().tell("m.pt o.pt 9")
    job.write("o.pt")
    job.write("m.pt", writes=2)
    assert str(job.tell("0.1")) != "m.pt@3 o.pt@2"
    assert str(job.tell("o.pt 0.1")) == "m.pt@3 o.pt@3"


def test_a_save_accepted_by_time_alone_is_marked():
    job = Job().tell("last.pt top.pt 9")
    assert job.files["last.pt"].save.certain and not job.tell("last.pt 61").files["last.pt"].save.certain


@given(
    st.lists(st.sampled_from(["a.pt", "b.bin", "c.json", "d"]), min_size=2, unique=True),
    st.sampled_from(["{name}", "out/step-{step}/{name}", "{step}_{name}"]),
    st.lists(st.tuples(st.floats(0, 3), st.booleans(), st.randoms()), min_size=2, max_size=6),
)
def test_no_point_mixes_two_saves(names, layout, saves):
    job = Job()
    for step, (gap, noisy, chance) in enumerate(saves, 1):
        for name in chance.sample(names, len(names)):
            job.tell(f"{layout.format(name=name, step=step * 100)} {gap * (step > 1):.2f} {'x.png ' * noisy}")
        job.tell("30")
    for point in job.points:
        counts = [sum(count for path, count in point.items() if path.endswith(name)) for name in names]
        assert len(set(counts)) == 1, point
    assert counts[0] == len(saves)


def test_a_week_of_saves_leaves_nothing_behind():
    job = Job()
    for step in range(1, 2000):
        job.tell(
            f"it{step}/m.pt it{step}/o.pt latest" + f" -it{step - 1}/m.pt -it{step - 1}/o.pt" * (step > 1) + " 300"
        )
        job.points.clear()
        job.point = {}
    assert max(len(part) for part in vars(job.saves).values() if isinstance(part, dict | list)) <= 3


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("epoch=1-val_loss=0.52.ckpt", "epoch=12-val_loss=0.4.ckpt", True),
        ("out/ckpt-10/model-10.pt", "out/ckpt-20/model-20.pt", True),
        ("checkpoint-10/global_step10/mp_rank_00.pt", "checkpoint-20/global_step20/mp_rank_00.pt", True),
        ("runs/3fa9c01b/m.pt", "runs/77e0d2aa/m.pt", True),
        ("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors", False),
        ("step-1/rank0/m.pt", "step-1/rank1/m.pt", False),
        ("seed1/ckpt-5/m.pt", "seed2/ckpt-5/m.pt", False),
    ],
)
def test_series(first, second, same):
    assert (place_of(first).series == place_of(second).series) == same
