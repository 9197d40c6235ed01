"""Drawn characters in each input's layout, for smoke runs."""

import json
import shutil
from pathlib import Path

from facejob.jobs.common.vision.drawn_faces import draw_person


def draw_inputs(root: Path) -> dict[str, Path]:
    for person in range(16):
        draw_person(root / f"data/character_{person}", person, images=8)
    for movie in range(3):
        for track in range(9):
            draw_person(root / f"tracks/m{movie}/{track // 3}/{track}", 100 + 9 * movie + track, images=3)
    (root / "movies").write_text("id\nm0\nm1\n")
    annotations = []
    for movie in range(2):
        frames = {}
        (root / f"film/images/f{movie}").mkdir(parents=True, exist_ok=True)
        for person in range(200 + 4 * movie, 204 + 4 * movie):
            draw_person(root / f"drawn/{person}", person, images=3, margin=12)
            for path in (root / f"drawn/{person}").iterdir():
                shutil.copy(path, root / f"film/images/f{movie}/{person}_{path.name}")
                frames[f"{person}_{path.name}"] = [{"x": 20, "y": 20, "w": 32, "h": 32, "cluster_id": person}]
        annotations.append({"movie_id": f"f{movie}", **dict(sorted(frames.items()))})
    (root / "film/annotations.json").write_text(json.dumps(annotations))
    return {name: root / name for name in ("data", "tracks", "movies", "film")}
