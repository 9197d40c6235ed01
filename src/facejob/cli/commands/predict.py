"""`predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from facejob.cli.commands.options import Json, Store, client_for


def predict(
    model: Annotated[str, Argument(metavar="RUN|REPO", help="A run, a Hub repository, or a weights file or folder.")],
    photos: Annotated[list[Path], Argument(metavar="PHOTO...", help="Files, or folders of them.")],
    gallery: Annotated[
        Path | None, Option(metavar="DIR", help="<person>/<image> folders: name the nearest person.")
    ] = None,
    embeddings: Annotated[
        Path | None, Option(metavar="FILE", help="Write the features, as .npy, .npz or .csv.")
    ] = None,
    weights: Annotated[str | None, Option(metavar="PATH", help="Which of its files, if it has several models.")] = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Use a built-in job's model on photos."""
    from facejob.cli.views.output import emit_json, print_table
    from facejob.runner import predict as predicting

    with client_for(store, as_json) as client:
        rows = predicting.predict(client, model, photos, weights=weights, gallery=gallery, embeddings=embeddings)
        client.reporter.close()
        if as_json:
            emit_json({"predictions": rows})
        elif rows[0]["label"] is not None:
            cells = ([row["path"], row["label"], f"{row['score']:.3f}"] for row in rows)
            print_table(["PHOTO", "LABEL", "SCORE"], cells, ["SCORE"])
