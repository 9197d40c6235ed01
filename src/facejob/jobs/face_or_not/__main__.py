"""Train, select on validation, test once, and write the outputs."""

from facejob.jobs.common.card import write_card
from facejob.jobs.common.contract import inputs, run_job, write_json
from facejob.jobs.common.device import pick_compute, seed_everything
from facejob.jobs.common.outputs.onnx_export import export_onnx
from facejob.jobs.common.vision.listing import weights_file
from facejob.jobs.face_or_not import hub
from facejob.jobs.face_or_not.card import model_card
from facejob.jobs.face_or_not.data import load_data
from facejob.jobs.face_or_not.definition import JOB
from facejob.jobs.face_or_not.evaluation import predict_test_split, score
from facejob.jobs.face_or_not.models import build_model
from facejob.jobs.face_or_not.outputs import draw_figures, write_predictions
from facejob.jobs.face_or_not.params import Params
from facejob.jobs.face_or_not.sources import collect
from facejob.jobs.face_or_not.training import MODEL_FILE, Training, best_row


def main(params: Params) -> None:
    if params.sample:
        print("Sample run on scikit-image's 200 crops: its figures are not results.")
    compute = pick_compute(params.precision)
    origin, collection = collect(inputs().get("data"), sample=params.sample)
    for note in collection.notes:
        print(note)
    data = load_data(collection.examples, compute.device, skip_unreadable=params.skip_unreadable)
    sizes = {split: len(rows) for split, rows in data.rows.items()}

    seed_everything(params.seed)
    weights = inputs().get("weights")
    model = build_model(params, compute, lambda: weights_file(weights) if weights else hub.download_weights())
    listed = ", ".join(f"{size:,} {split}" for split, size in sizes.items())
    print(f"Training {params.model} on {compute.name}. Images: {listed}.", flush=True)
    history = Training(params, model, data, compute).run()

    best = best_row(history)
    predictions, test_loss = predict_test_split(model.network, data)
    metrics = {
        **score(predictions),
        "test_loss": test_loss,
        "validation_accuracy": best["validation_accuracy"],
        "validation_loss": best["validation_loss"],
        "best_epoch": best["epoch"],
        "epochs_run": len(history),
        **{f"{split}_images": size for split, size in sizes.items()},
        "unreadable_images": data.unreadable,
        "duplicate_images": data.duplicates,
        "sample": params.sample,
        "model": params.model,
        "parameters": sum(parameter.numel() for parameter in model.network.parameters()),
        "device": compute.name,
        "data_sha256": data.digest,
        **({"pretrained_sha256": model.pretrained_sha256} if model.pretrained_sha256 else {}),
    }
    write_predictions(predictions, data)
    draw_figures(history, predictions, metrics, data)
    write_card(model_card(params, origin, metrics, from_hub=params.model == "resnet18" and not weights))
    write_json("metrics.json", metrics)
    if params.export_onnx:
        export_onnx(MODEL_FILE)
    print(
        f"{'Sample test' if params.sample else 'Test'} accuracy {metrics['test_accuracy']:.2%} "
        f"on {len(predictions):,} images, with the weights of epoch {best['epoch']}."
    )


if __name__ == "__main__":
    run_job(JOB, main)
