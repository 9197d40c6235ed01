import re
import shlex


def test_a_downloaded_data_set_is_named_with_the_flag_that_stops_it(user):
    user.script("""
        for folder in 'data', 'my corpus', 'samples':
            os.mkdir(folder)
        write('data/train.pt', os.urandom(2**20)); write('my corpus/a.txt', b'a' * 2**20)
        write('samples/a.png', os.urandom(2**20)); write('model.pt', bytes(2**20))
    """)

    def flags(*more):
        receipt = user.json("run", "train.py", *more)
        words = [word for note in receipt["notes"] for word in shlex.split(re.search("--exclude.*(?=.)", note)[0])]
        return words, [file["path"] for file in receipt["artifacts"]]

    assert flags()[0] == ["--exclude", "./data"]
    assert (both := flags()[0]) == ["--exclude", "./data", "--exclude", "./my corpus"]
    assert flags(*both) == ([], ["model.pt", "samples/a.png"])
